"""A linear layer that adds to a residual stream, and begins the next norm."""

import attrs

from mirgen.dsl import (
    U32,
    Dim,
    In,
    InOut,
    Kernel,
    Out,
    SameAs,
    Scalar,
    bf16,
    f16,
    f32,
    family,
    i32,
    kernel,
    require,
    rule,
    u16,
)

from ..norm._norm import SQUARES_SPAN, numbers, optional_numbers
from ._formats import WeightFormat
from ._tiled import Tiled


@family(template="linear/residual_linear.cu.j2", internal=True)
@attrs.frozen(kw_only=True)
class ResidualLinear(Tiled):
    """No kernel just ahead of it writes any of its arrays but the input."""

    @rule
    def whole_spans(self) -> bool:
        """The sums of squares are read four at a time."""
        return self.output_features % (4 * SQUARES_SPAN) == 0

    @kernel
    def add(self, tokens: Dim, bias_kind: U32, kind: U32, offset: float) -> Kernel:
        """`scaled` is the new residual times `norm + offset`."""
        require(tokens <= self.batch_slots, "The tokens must fit one tile.")
        rows = self.output_features
        return Kernel(
            input=In(bf16 | f16, tokens, self.input_features, strided=1),
            weight=In(u16, *self._lines(rows), strided=1),
            residual=InOut(f32, tokens, rows),
            norm=numbers(rows, kind),
            bias=optional_numbers(rows, bias_kind),
            scaled=Out(SameAs("input"), tokens, rows),
            squares=Out(f32, tokens, rows // SQUARES_SPAN, align=16),
            columns=Scalar(i32, self.input_features),
            rows=Scalar(i32, rows),
            launch=self._tile_launch(1, self._tiles(rows, self._tile_rows)),
        )


EXAMPLES = {
    "plain": ResidualLinear(input_features=200, output_features=64, token_bucket=1),
    "integers": ResidualLinear(
        input_features=256,
        output_features=192,
        weight_format=WeightFormat.integers,
        weight_bits=4,
        record_columns=128,
        record_bytes=32,
        token_bucket=16,
    ),
}
