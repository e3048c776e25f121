"""Helpers for testing kernels, with or without a GPU.

For the `device` fixture, put `pytest_plugins = ["mirgen.testing.plugin"]` in the top conftest.py.
"""

from mirgen.testing.compare import assert_close, assert_same_bits
from mirgen.testing.devices import Device
from mirgen.testing.trial import Trial

__all__ = ["Device", "Trial", "assert_close", "assert_same_bits"]
