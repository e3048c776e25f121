"""The one step from a layer's tensors to a weight that the ops take."""

from collections.abc import Sequence
from typing import Any

from mirgen.errors import FileError
from mirgen.integrations.checkpoints.parts import FLOATS, IGNORED, QUANTIZED_PARTS, Index, Parts
from mirgen.integrations.checkpoints.spellings import Spelling
from mirgen.integrations.checkpoints.spellings.scheme import Scheme
from mirgen_kernels import DenseCast

_CASTS = DenseCast()


class Stored:
    """A matrix, or one for each expert, whose tensors have been checked and not yet read.

    Attributes:
        scheme: None for plain floats.
        shape: That of the weight that it stands for.
    """

    def __init__(self, index: Index, spelling: Spelling, layers: str | Sequence[str]) -> None:
        self.parts = parts = Parts(index, layers)
        self.scheme = _common_scheme(parts, spelling)
        if self.scheme is None:
            shape = parts.matrix("weight", FLOATS)
        else:
            parts.purpose = f" for {self.scheme}"
            shape = self.scheme.check(parts)
            parts.refuse_others()
        self.shape: tuple[int, ...] = (*parts.experts, *shape)

    def check_bias(self, rows: int | None = None) -> bool:
        """Tell whether there is a bias, which must have a value for each row."""
        if "bias" in self.parts:
            self.parts.expect("bias", FLOATS, (rows or self.shape[-2],))
        return "bias" in self.parts

    def bias(self, device: Any, rows: int | None = None) -> Any:
        """Return the bias in its own dtype, or None."""
        return self.parts.read("bias", device) if self.check_bias(rows) else None

    def read(self, device: Any) -> Any:
        """Return a `Quantized`, or else a 16-bit array. f32 is rounded to bf16."""
        if self.scheme:
            return self.scheme.read(self.parts, self.shape[-2], self.shape[-1], device)
        weight = self.parts.read("weight", device)
        return weight if weight.itemsize == 2 else as_bf16(weight)


def as_bf16(array: Any) -> Any:
    """Round an array of f16 or f32."""
    casts: dict[str, Any] = {"float32": _CASTS.f32_to_bf16, "float16": _CASTS.f16_to_bf16}
    cast = casts.get(str(array.dtype).removeprefix("torch."))
    return cast(array) if cast else array


def _common_scheme(parts: Parts, spelling: Spelling) -> Scheme | None:
    signs, extras = sorted(parts.present & QUANTIZED_PARTS), parts.present - IGNORED - {"weight"}
    is_float = parts.dtype("weight") in FLOATS if "weight" in parts and not signs else not extras
    if is_float and not signs:
        # A router may have parameters of its own, but none of them is named after the weight.
        if any(part.startswith("weight") for part in extras) and spelling.method:
            parts.matrix("weight", FLOATS)
            parts.refuse_others()
        return None
    first, *others = parts.layers
    scheme = spelling.scheme(first)
    for layer in others:
        if (own := spelling.scheme(layer)) != scheme:
            raise FileError(
                f"the experts of {parts.model} must be stored alike, but {first} is "
                f"{scheme or 'plain'}, and {layer} is {own or 'plain'}"
            )
    if scheme is None and signs:
        raise spelling.config.disagreement(
            f"it does not say that {first} is quantized, but there is {parts.name(signs[0])}"
        )
    return scheme
