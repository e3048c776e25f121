import pytest

from mirgen.ops import Execution

# Most tests share one shape, so that its kernels are compiled once.
ROWS, COLUMNS = 301, 64

every_execution = pytest.mark.parametrize("execution", list(Execution))
both_bounded = pytest.mark.parametrize("execution", ["int8_bounded", "int4_bounded"])
