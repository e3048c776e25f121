"""A checkpoint as a source of weights.

A quantized or packed weight is on the device twice while it is prepared. So those come first, the
largest before the others, while there is room. Then all the other tensors are read in one stream.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

from mirgen.integrations.checkpoints import transfer, unpacking
from mirgen.integrations.checkpoints.experts import StoredExperts
from mirgen.integrations.checkpoints.files import Entry
from mirgen.integrations.checkpoints.parts import DTYPES
from mirgen.integrations.checkpoints.stored import Stored
from mirgen.models import memory
from mirgen.models.architecture import Architecture, Role
from mirgen.models.locating import Found, matrices
from mirgen.models.packing import Packer
from mirgen.ops import Linear, Moe
from mirgen.ops.formats.quantized import Encoded, Quantized
from mirgen_kernels import DenseCast

_ROUNDED_AT_ONCE = 2**22


class Reader:
    """Says what a checkpoint needs. After `read`, it is a `Source`.

    Attributes:
        head_is_bf16: Whether an `OutputHead` can serve it.
    """

    def __init__(
        self, architecture: Architecture, found: dict[Role, Found], packer: Packer
    ) -> None:
        self._packer = packer
        self._architecture, self._made = architecture, dict[Role, Any]()
        self._roles: dict[int, list[Role]] = {}
        for role, own in found.items():
            self._roles.setdefault(id(own), []).append(role)
        self._found = [found[roles[0]] for roles in self._roles.values()]
        inner = (m for role in found if role.layer is not None for m in matrices(found[role]))
        is_half = all(_plain_dtype(matrix) == "F16" for matrix in inner)
        self.dtype: Literal["bf16", "f16"] = "f16" if is_half else "bf16"
        (head,) = (m for role in found if role.kind == "head" for m in matrices(found[role]))
        self.head_is_bf16 = self.dtype == "bf16" and _plain_dtype(head) in ("BF16", "F32")
        self._unfilled: list[tuple[Sequence[Entry], Any]] = []
        self._spare = memory.Spare()

    @property
    def file_bytes(self) -> int:
        return sum(map(_file_bytes, self._found))

    def peak_bytes(self, added: int) -> int:
        """Return the most that the device will hold, with some bytes that are added at the end."""
        kept = peak = 0
        for found in self._in_order():
            roles = self._roles[id(found)]
            kept += sum(_kept_bytes(found, role) for role in roles[: 1 + _is_quantized(found)])
            kept -= self._packed_bytes(found) * 24 // 100
            peak = max(peak, kept + self._spare_bytes(found))
        return max(peak, kept + added)

    def read(self, tell: Callable[[int], None]) -> None:
        """Bring everything to the device, and tell of each count of bytes that is done."""
        self._tell = tell
        for _, alike in itertools.groupby(self._in_order(), self._spare_bytes):
            for found in alike:
                self._take(found)
            self._spare.release()
        transfer.fill(self._unfilled, tell)

    def array(self, role: Role) -> Any:
        return self._made[role]

    def experts(self, role: Role, activation: Any) -> Any:
        return self._made[role]

    linear = head = array

    def _in_order(self) -> list[Found]:
        return sorted(self._found, key=self._spare_bytes, reverse=True)

    def _packs(self, found: Found, matrix: Stored) -> bool:
        is_wanted = self._packer.wants(self._roles[id(found)][0])
        return is_wanted and _plain_dtype(matrix) in ("BF16", "F32")

    def _packed_bytes(self, found: Found) -> int:
        return sum(2 * math.prod(m.shape) for m in matrices(found) if self._packs(found, m))

    def _spare_bytes(self, found: Found) -> int:
        quantized = sum(_weight_bytes(matrix) for matrix in matrices(found) if matrix.scheme)
        return quantized + self._packed_bytes(found)

    def _take(self, found: Found) -> None:
        roles = self._roles[id(found)]
        if isinstance(found, Entry):
            self._made[roles[0]] = self._later([found], found.shape)
        elif isinstance(found, StoredExperts):
            self._made[roles[0]] = self._moe(found)
        else:
            packs = self._packs(found, found)
            weight = self._packed(roles[0], found) if packs else self._weight(found)
            for role in roles:
                if role.kind == "embedding":
                    is_coded = isinstance(weight, Quantized)
                    self._made[role] = unpacking.decode(weight, self.dtype) if is_coded else weight
                elif role.kind == "head" and self.head_is_bf16:
                    self._made[role] = weight
                else:
                    self._made[role] = Linear(weight, self._bias(found))

    def _moe(self, found: StoredExperts) -> Moe[Any]:
        assert self._architecture.mixture
        given: dict[str, Any] = {"layout": found.layout}
        role, transposed = self._roles[id(found)][0], found.transposed
        for name, matrix in found.matrices.items():
            if self._packs(found, matrix):
                given[name] = self._packed(role, matrix, name, transposed)
            else:
                given[name] = self._weight(matrix)
            given[f"{name}_bias"] = self._bias(matrix)
        given["transposed"] = transposed and not all(
            isinstance(given[n], Encoded) for n in found.matrices
        )
        return Moe(**given, activation=self._architecture.mixture.activation)

    def _later(self, entries: Sequence[Entry], shape: tuple[int, ...]) -> Any:
        """Return an array that `read` fills at its end. An op only looks at its layout."""
        array = transfer.empty(shape, DTYPES[entries[0].dtype], None)
        self._unfilled.append((entries, array))
        return array

    def _bias(self, found: Stored) -> Any:
        if "bias" not in found.parts:
            return None
        entries = found.parts.entries("bias")
        return self._later(entries, (*found.parts.experts, entries[0].shape[-1]))

    def _weight(self, found: Stored) -> Any:
        if found.scheme:
            with self._spare.allocating():
                weight = found.read(None)
            self._tell(_weight_bytes(found))
            return weight
        entries = found.parts.entries("weight")
        if entries[0].dtype == "F32":
            return self._rounded(entries, found.shape)
        return self._later(entries, found.shape)

    def _packed(self, role: Role, found: Stored, part: str = "", transposed: bool = False) -> Any:
        """Return a `Packed`, or else the array of a weight that packs badly."""
        entries = found.parts.entries("weight")
        if entries[0].dtype == "F32":
            weight = self._rounded(entries, found.shape)
        else:
            with self._spare.allocating():
                weight = transfer.read(entries, found.shape, "bf16", None)
            self._tell(_weight_bytes(found))
        packed = self._packer.pack(role, weight.swapaxes(1, 2) if transposed else weight, part)
        return packed if packed.is_packed else weight.copy()

    def _rounded(self, entries: Sequence[Entry], shape: tuple[int, ...]) -> Any:
        """Round f32 to bf16, a piece at a time."""
        array = transfer.empty(shape, "bf16", None)
        rest, cast = array.reshape(-1), DenseCast().f32_to_bf16
        for entry in entries:
            for first in range(0, entry.size // 4, _ROUNDED_AT_ONCE):
                count = min(_ROUNDED_AT_ONCE, entry.size // 4 - first)
                piece = entry._replace(start=entry.start + 4 * first, size=4 * count)
                with self._spare.allocating():
                    floats = transfer.read([piece], (count,), "f32", None)
                cast(floats, rest[:count])
                rest, floats = rest[count:], None
                self._tell(piece.size)
        return array


def _plain_dtype(found: Stored) -> str | None:
    return None if found.scheme else found.parts.dtype("weight")


def _is_quantized(found: Found) -> bool:
    return any(matrix.scheme for matrix in matrices(found))


def _part_bytes(found: Stored) -> dict[str, int]:
    return {part: sum(e.size for e in found.parts.entries(part)) for part in found.parts.checked}


def _weight_bytes(found: Stored) -> int:
    return sum(size for part, size in _part_bytes(found).items() if part != "bias")


def _file_bytes(found: Found) -> int:
    if isinstance(found, Entry):
        return found.size
    return sum(sum(_part_bytes(matrix).values()) for matrix in matrices(found))


def _kept_bytes(found: Found, role: Role) -> int:
    if role.kind == "embedding":
        return 2 * math.prod(role.shape)
    size = _file_bytes(found)
    for matrix in matrices(found):
        # The largest part is the codes, which are widened to 4 or 8 bits. Floats are kept in 16.
        count, stored = math.prod(matrix.shape), max(_part_bytes(matrix).values())
        bits = 16 if matrix.scheme is None else 4 if 8 * stored // count <= 4 else 8
        size += count * bits // 8 - stored
    return size
