"""What the kernels of a mixture-of-experts layer share: its shape, layout and activation."""

import enum
import math

import attrs

from mirgen.dsl import Dim, In, bf16, i32, i64, rule, u32

IDS = u32 | i32 | i64


class GateUpLayout(enum.StrEnum):
    """Where an expert's gate rows and up rows are."""

    separate = enum.auto()
    fused_contiguous = enum.auto()
    fused_interleaved = enum.auto()


class Activation(enum.StrEnum):
    """How gate and up are combined."""

    silu = enum.auto()
    gelu_tanh = enum.auto()
    clamped_silu = enum.auto()


@attrs.frozen(kw_only=True)
class Experts:
    """`expert_count` gated MLPs, from `input_features` through `output_features` and back."""

    input_features: Dim
    output_features: Dim
    expert_count: Dim
    selected_count: Dim
    gate_up_layout: GateUpLayout = GateUpLayout.separate
    gate_transposed: bool = False
    up_transposed: bool = False
    down_transposed: bool = False
    gate_bias: bool = False
    up_bias: bool = False
    down_bias: bool = False
    activation: Activation = Activation.silu
    alpha: float = 1.0
    limit: float = math.inf
    up_shift: float = 0.0

    @property
    def _fused(self) -> bool:
        return self.gate_up_layout is not GateUpLayout.separate

    @property
    def _gate_rows(self) -> int:
        return 2 * self.output_features if self._fused else self.output_features

    @rule
    def enough_experts(self) -> bool:
        """A token cannot select more experts than there are."""
        return self.selected_count <= self.expert_count

    @rule
    def fused_alike(self) -> bool:
        """In a fused layout, gate and up are one matrix, so they are transposed alike."""
        return not self._fused or self.gate_transposed == self.up_transposed

    @rule
    def sound_clamp(self) -> bool:
        """The clamped SiLU needs a finite alpha and shift, and a positive limit."""
        return math.isfinite(self.alpha) and math.isfinite(self.up_shift) and self.limit > 0

    @rule
    def indexable(self) -> bool:
        """Features are counted in 32 bits."""
        return self.input_features <= 2**29 and self.output_features <= 2**29

    def _matrix(self, rows: int, columns: int, transposed: bool, align: int, when: bool) -> In:
        shape = (columns, rows) if transposed else (rows, columns)
        return In(bf16, self.expert_count, *shape, align=align, when=when)

    def _gate_weight(self, align: int) -> In:
        return self._matrix(self._gate_rows, self.input_features, self.gate_transposed, align, True)

    def _up_weight(self, align: int) -> In:
        rows, columns = self.output_features, self.input_features
        return self._matrix(rows, columns, self.up_transposed, align, not self._fused)

    def _down_weight(self, align: int) -> In:
        rows, columns = self.input_features, self.output_features
        return self._matrix(rows, columns, self.down_transposed, align, True)

    def _gate_biases(self) -> In:
        used = self.gate_bias or (self._fused and self.up_bias)
        return In(bf16, self.expert_count, self._gate_rows, when=used)

    def _up_biases(self) -> In:
        used = self.up_bias and not self._fused
        return In(bf16, self.expert_count, self.output_features, when=used)

    def _down_biases(self) -> In:
        return In(bf16, self.expert_count, self.input_features, when=self.down_bias)
