"""Checks a lifted family for what would break in the generated code or at every launch."""

import contextlib
import keyword
import math
from collections.abc import Iterable, Iterator, Sequence

from mirgen.architectures import number_of
from mirgen.compiler.diagnostics import Location, Problems, suggestion
from mirgen.compiler.expressions import Expr
from mirgen.compiler.model import Buffer, Family, Kernel, device_name
from mirgen.compiler.python_text import value_of

_MAX_THREADS = 1024
_MAX_ARGUMENTS = 512
_MAX_COMBINATIONS = 4096
_MAX_MAPS, _MAX_MAP_RANK = 16, 5

_CUDA_WORDS = frozenset(
    """
    alignas alignof and_eq asm auto bitand bitor bool case catch char char16_t char32_t compl const
    const_cast constexpr decltype default delete do double dynamic_cast enum explicit export extern
    false float friend goto inline int long mutable namespace new noexcept not_eq nullptr operator
    or_eq private protected public register reinterpret_cast short signed sizeof static
    static_assert static_cast struct switch template this thread_local throw true typedef typeid
    typename union unsigned using virtual void volatile wchar_t xor xor_eq
    blockDim blockIdx gridDim threadIdx warpSize mirgen BLOCK_THREADS RESIDENT_BLOCKS
    """.split()  # noqa: SIM905
)
# Those that a constant might plausibly be called. Constants share their scope.
_CUDA_GLOBALS = frozenset(
    """
    ceil clock cos dim3 exp floor half half2 j0 j1 jn log log2 norm pow remainder round rsqrt sin
    size_t sqrt tanh y0 y1 yn
    """.split()  # noqa: SIM905
)
# What generated Python itself uses in the scopes where a spec's names appear.
_PYTHON_WORDS = frozenset(
    "self rt math enums abs min max tuple Final Literal Self".split()  # noqa: SIM905
)
_CALL_WORDS = frozenset(("call", "spec", "stream", "launch", "result"))
_FAMILY_WORDS = frozenset(
    """
    examples property classmethod functools str dict _name _source _fields _kernel_names _sealed
    _seal _check_rules _constants _bound_constants _kernels _convert _integer _float _bool _choice
    _rule _values candidates _tunables _trials _pinned _tunable _variant _geometry _tuned _settle
    _combinations _rules_kept
    """.split()  # noqa: SIM905
)


def check_project(families: Sequence[Family], problems: Problems) -> None:
    """Note every problem of the families, alone and together."""
    modules: dict[str, Family] = {}
    exported: dict[str, object] = {}
    for family in families:
        other = modules.setdefault(family.module.lstrip("_"), family)
        if other is not family or family.module == "enums":
            problems.add(
                family.location,
                f"{family.name} would be generated as {family.module}.py, which is taken"
                + f" by {other.name} of {other.location.path.name}" * (other is not family)
                + ": rename the class",
            )
            continue
        if keyword.iskeyword(family.module):
            problems.add(
                family.location, f"Python cannot import {family.module}.py: rename the class"
            )
        for name, thing in [(family.name, family), *((e.name, e) for e in family.enums)]:
            if exported.setdefault(name, thing) != thing:
                problems.add(family.location, f"two different classes are named {name}")
        _check_family(family, problems)


def _check_family(family: Family, problems: Problems) -> None:
    _check_name(family.name, family.location, _FAMILY_WORDS, problems)
    for enum in family.enums:
        for name in (enum.name, *(name for name, _ in enum.members)):
            _check_name(name, family.location, (), problems)
    named = [(field.name, field.location) for field in family.fields]
    named += [(prop.name, prop.location) for prop in family.properties]
    for name, where in [*named, *((kernel.name, kernel.location) for kernel in family.kernels)]:
        _check_name(name, where, _FAMILY_WORDS, problems)
    members = [(device_name(name), where) for name, where in named]
    _check_unique(members, problems)
    for name, where in members:
        if name in _CUDA_GLOBALS:
            problems.add(where, f"`{name}` is a function or type of CUDA C++: rename it")
    for kernel in family.kernels:
        own = [(parameter.name, parameter.location) for parameter in kernel.parameters]
        own += [(buffer.name, buffer.location) for buffer in kernel.buffers]
        if not kernel.function:
            own += [(number.name, number.location) for number in kernel.numbers]
        own += [(each.name, each.location) for each in kernel.maps]
        for name, where in own:
            _check_name(name, where, _CALL_WORDS, problems)
        for b in kernel.buffers:
            suffixes = ["type", *(f"stride{axis}" for axis in range(b.strided))]
            own += [(f"{b.name}_{suffix}", b.location) for suffix in suffixes]
        _check_unique([*dict(members).items(), *own], problems)
        _check_kernel(family, kernel, problems)
        _check_references(kernel, problems)
        _check_maps_and_clusters(family, kernel, problems)
    _check_tunables(family, problems)


def _check_tunables(family: Family, problems: Problems) -> None:
    """Tuning must not show to a caller."""
    if math.prod(len(field.candidates) for field in family.tunables) > _MAX_COMBINATIONS:
        problems.add(
            family.location, f"the tunable fields have over {_MAX_COMBINATIONS} combinations"
        )
    # A property is listed after those that it uses.
    tuned = {field.name: field.name for field in family.tunables}

    def tunable_in(*values: Expr | None) -> str:
        names = (used.name for value in values if value for used in value.names())
        return next((tuned[name] for name in names if name in tuned), "")

    for prop in family.properties:
        if name := tunable_in(prop.value):
            tuned[prop.name] = name
    for kernel in family.kernels:
        uses = [(p, tunable_in(p.default)) for p in kernel.parameters]
        shapes = [
            (b, tunable_in(b.when, b.read, *b.shape))
            for b in kernel.buffers
            if b.role != "workspace"
        ]
        for user, name in uses + shapes:
            if name:
                problems.add(
                    user.location,
                    f"`{user.name}` depends on the tunable `{name}`, so tuning would change the "
                    "call. Only the launch, workspaces and the CUDA text may",
                )


def is_reserved(name: str) -> bool:
    """Tell whether a name is refused anywhere in a spec."""
    return any(name in words for words in (_CUDA_WORDS, _PYTHON_WORDS, _CALL_WORDS, _FAMILY_WORDS))


def _check_name(name: str, where: Location, taken: Iterable[str], problems: Problems) -> None:
    bare = device_name(name)
    if not (name.isascii() and bare.isidentifier()) or "__" in name:
        problems.add(where, f"`{name}` must be ASCII, with no double underscore, to work in CUDA")
    elif bare in _CUDA_WORDS or keyword.iskeyword(bare) or bare.startswith("MIRGEN_"):
        problems.add(where, f"`{name}` is a reserved word of CUDA C++: choose another name")
    elif name in _PYTHON_WORDS or name in taken:
        problems.add(where, f"the generated Python uses `{name}` itself: choose another name")


def _check_unique(names: Sequence[tuple[str, Location]], problems: Problems) -> None:
    seen = set()
    for name, where in names:
        if name in seen:
            problems.add(where, f"`{name}` would mean two things in the CUDA text: rename one")
        seen.add(name)


def _check_kernel(family: Family, kernel: Kernel, problems: Problems) -> None:
    if not kernel.buffers:
        problems.add(kernel.location, f"`{kernel.name}` has no buffer")
    if len(kernel.buffers) + len(family.device_arguments(kernel)) > _MAX_ARGUMENTS:
        problems.add(kernel.location, f"a kernel has at most {_MAX_ARGUMENTS} arguments")
    launch = kernel.launch
    for where, threads in _known_blocks(family, kernel):
        if not 1 <= threads <= _MAX_THREADS:
            problems.add(
                launch.location,
                f"a block has 1 to {_MAX_THREADS} threads, not {threads}{where}: let a thread take "
                "several items",
            )
            break
    if launch.resident.arguments() or (not launch.has_bounds and launch.resident.leaf != 0):
        problems.add(launch.location, "with `resident`, it and the block depend on fields only")
    if launch.overlap and launch.cooperative:
        problems.add(launch.location, "a cooperative launch cannot overlap the one before it")
    for buffer in kernel.buffers:
        copied = buffer.name in [part.leaf for part in kernel.constants]
        if buffer.table and (copied or not kernel.function):
            problems.add(buffer.location, "a table is a pointer that a hand-written kernel takes")
        if fault := _buffer_fault(buffer, kernel.buffers):
            problems.add(buffer.location, f"`{buffer.name}`: {fault}")


def _check_maps_and_clusters(family: Family, kernel: Kernel, problems: Problems) -> None:
    launch, buffers = kernel.launch, {buffer.name: buffer for buffer in kernel.buffers}
    users = [("a tensor map", each.location) for each in kernel.maps]
    users += [("a cluster", launch.location)] * launch.has_clusters
    if users and min(map(number_of, family.architectures), default=0) < 90:
        what, where = users[0]
        problems.add(
            where, f'{what} needs sm_90 or later: give the family `architectures=["sm_90"]`'
        )
    if any(extent.arguments() for extent in launch.cluster):
        problems.add(launch.location, "a cluster depends on fields only")
    if launch.has_clusters and launch.cooperative:
        problems.add(launch.location, "a cooperative launch cannot have clusters")
    if len(kernel.maps) > _MAX_MAPS:
        problems.add(kernel.location, f"a kernel has at most {_MAX_MAPS} tensor maps")
    for each in kernel.maps:
        if not (buffer := buffers.get(each.buffer)):
            fault = f"there is no buffer `{each.buffer}`.{suggestion(each.buffer, buffers)}"
        elif not 1 <= (rank := len(buffer.shape)) <= _MAX_MAP_RANK:
            fault = f"a tensor map has 1 to {_MAX_MAP_RANK} axes, but `{buffer.name}` has {rank}"
        elif len(each.box) != rank:
            fault = f"the box needs an extent for each of the {rank} axes of `{buffer.name}`"
        elif buffer.strided >= rank:
            fault = f"the last axis of `{buffer.name}` must be contiguous, and so not strided"
        else:
            continue
        problems.add(each.location, f"`{each.name}`: {fault}")


def _known_blocks(family: Family, kernel: Kernel) -> Iterator[tuple[str, int]]:
    """Yield a block's threads if they are constant, and then in each example that settles them."""
    properties = {prop.name: prop.value for prop in family.properties}
    examples = [(f" as in the example {name!r}", dict(fields)) for name, fields in family.examples]
    for where, fields in [("", {}), *examples]:
        members = fields | properties
        with contextlib.suppress(KeyError, ArithmeticError, ValueError):
            yield where, math.prod(value_of(extent, members) for extent in kernel.launch.block)


def _check_references(kernel: Kernel, problems: Problems) -> None:
    """Check what names a buffer, and that a hand-written function gets all that it needs."""
    buffers = {buffer.name: buffer for buffer in kernel.buffers}
    strides = {n.value: n.location for n in kernel.numbers if isinstance(n.value, tuple)}
    named = [(p.size_of, p.location) for p in kernel.parameters if p.size_of]
    for name, where in [*named, *((name, where) for (name, _), where in strides.items())]:
        if name not in buffers:
            problems.add(where, f"there is no buffer `{name}`.{suggestion(name, buffers)}")
    for (name, axis), where in strides.items():
        if name in buffers and not 0 <= axis < len(buffers[name].shape):
            problems.add(where, f"`{name}` has no axis {axis}")
    if not kernel.function:
        return
    if kernel.launch.resident.leaf != 0:
        problems.add(kernel.launch.location, "a hand-written function has its own launch bounds")
    for buffer in kernel.buffers:
        if lacking := [
            axis for axis in range(buffer.strided) if (buffer.name, axis) not in strides
        ]:
            problems.add(
                buffer.location,
                f"`{buffer.name}` is strided, so the function must get its stride: list "
                f'Stride(i64, "{buffer.name}", {lacking[0]})',
            )


def _buffer_fault(buffer: Buffer, every: Sequence[Buffer]) -> str:
    inputs = [other.name for other in every if other.role == "in"]
    if buffer.may_alias is not None and buffer.may_alias not in inputs:
        return f"may_alias must name an In buffer.{suggestion(buffer.may_alias, inputs)}"
    if buffer.align not in [1 << bits for bits in range(9)]:
        return f"align must be a power of two up to 256, not {buffer.align}"
    if buffer.table and (len(buffer.shape) < 2 or buffer.strided or buffer.nullable):
        return "a table has an axis for its arrays and then theirs, and is not strided or optional"
    if buffer.may_alias in [other.name for other in every if other.table]:
        return "may_alias cannot name a table"
    if buffer.any_shape and len(buffer.shape) != 1:
        return "any_shape needs one extent, the length"
    if buffer.strided and not 0 < buffer.strided <= len(buffer.shape):
        return f"strided counts leading axes, and it has {len(buffer.shape)} axes"
    if buffer.strided and (buffer.any_shape or buffer.zeroed):
        return "a strided buffer cannot be any_shape or zeroed"
    if buffer.zeroed and (buffer.may_alias or buffer.read.leaf is not False):
        return "zeroing it would destroy what the kernel reads"
    return ""
