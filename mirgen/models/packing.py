"""Packs a model's bf16 matrices as it is loaded, and says which."""

from typing import Any

import attrs

from mirgen.models.architecture import Architecture, Role
from mirgen.ops import Packed
from mirgen.runtime.call import scalars
from mirgen.runtime.device.backend import EMULATOR

# A narrower model's step is mostly the launches, which packing does not shorten.
_LEAST_HIDDEN = 1024


@attrs.frozen
class Packing:
    """What became of a model's bf16 matrices, by name.

    Attributes:
        packed: Those that are in 12 bits.
        kept: Those that have too many exceptions, and stay in bf16.
        exceptions: How many weights of the packed ones are kept apart.
        weights: How many weights the packed ones have.
    """

    packed: tuple[str, ...] = ()
    kept: tuple[str, ...] = ()
    exceptions: int = 0
    weights: int = 0

    def __str__(self) -> str:
        text = f"{len(self.packed)} matrices are packed into 12 bits"
        if self.packed:
            text += f", with {self.exceptions / self.weights:.3%} of their weights as exceptions"
        return text + f". These pack badly, and stay in bf16: {', '.join(self.kept)}" * bool(
            self.kept
        )


class Packer:
    """Decides for one model. `asked` is the user's `pack`."""

    def __init__(self, architecture: Architecture, asked: bool | None) -> None:
        pays = architecture.hidden >= _LEAST_HIDDEN and not EMULATOR.get()
        self.is_on = pays if asked is None else scalars.converter("load", "pack", "bool")(asked)
        self._architecture, self.report = architecture, Packing()

    def wants(self, role: Role) -> bool:
        """A router is too small to gain. The head has its own copy in fewer bits."""
        return self.is_on and role.kind in ("linear", "experts") and role.name != "router"

    def pack(self, role: Role, weight: Any, part: str = "") -> Packed:
        """`part` names one of the experts' matrices."""
        name = ".".join(filter(None, [self._architecture.places(role)[0], part]))
        packed, so_far = Packed(weight), self.report
        if packed.is_packed:
            self.report = attrs.evolve(
                so_far,
                packed=(*so_far.packed, name),
                exceptions=so_far.exceptions + packed.exceptions,
                weights=so_far.weights + int(weight.size),
            )
        else:
            self.report = attrs.evolve(so_far, kept=(*so_far.kept, name))
        return packed
