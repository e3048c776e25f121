"""Rotary embedding."""

import attrs

from mirgen.dsl import (
    U32,
    Dim,
    In,
    Kernel,
    Launch,
    Out,
    SameAs,
    bf16,
    f16,
    family,
    i32,
    i64,
    kernel,
)

from ..norm._norm import optional_numbers
from ._heads import Rotating

ROTATION_WARPS = 4


@family(template="attention/head_rotation.cu.j2", internal=True)
@attrs.frozen(kw_only=True)
class HeadRotation(Rotating):
    """Normalizes each head, if there is a `norm`, and turns its first half against its second."""

    @kernel
    def rotate(
        self, tokens: Dim, heads: Dim, at_end: bool, kind: U32, eps: float, offset: float
    ) -> Kernel:
        """With `at_end`, the tokens are a sequence's last, and `positions` is just its length."""
        return Kernel(
            x=In(bf16 | f16, tokens, heads, self.head_dim, strided=2),
            positions=In(i32 | i64, 1 if at_end else tokens),
            output=Out(SameAs("x"), tokens, heads, self.head_dim, strided=2, may_alias="x"),
            norm=optional_numbers(self.head_dim, kind),
            launch=Launch(grid=tokens, block=32 * ROTATION_WARPS, overlap=True),
        )


EXAMPLES = {"narrow": HeadRotation(head_dim=48), "wide": HeadRotation(head_dim=256)}
