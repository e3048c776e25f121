"""The decorators that tell the compiler what a class or a method is, and call-time rules."""

import re
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, overload

import attrs

from mirgen.architectures import number_of
from mirgen.dsl.kernels import Kernel
from mirgen.dsl.tunables import default_by_rules
from mirgen.errors import ArgumentError, SpecError
from mirgen.options import checked_options, read_options

FAMILY_MARK = "__mirgen_family__"
FUNCTION_MARK = "__mirgen_function__"
ROLE_MARK = "__mirgen_role__"

_Class = TypeVar("_Class", bound=type)
_Rule = TypeVar("_Rule", bound=Callable[..., bool])
_Kernel = TypeVar("_Kernel", bound=Callable[..., Kernel])


@attrs.frozen
class FamilyOptions:
    """The arguments of `@family`."""

    template: str
    source: str
    include_paths: tuple[str, ...]
    options: tuple[str, ...]
    internal: bool
    trials: str
    architectures: tuple[str, ...]


def family(
    *,
    template: str = "",
    source: str = "",
    include_paths: Sequence[str] = (),
    options: Sequence[str] = (),
    internal: bool = False,
    trials: str = "",
    architectures: Sequence[str] = (),
) -> Callable[[_Class], _Class]:
    """Declare an attrs class as a family of kernels.

    Args:
        template: The file, in the templates folder, that holds the kernels' bodies.
        source: In place of a template: a hand-written `.cu` file, from the project's root.
        include_paths: With `source`: the folders, from the project's root, of its own headers.
        options: NVRTC options for this family, such as `--use_fast_math`.
        internal: Generate a private module, and leave the class out of the package's exports.
        trials: The function, as `module:name`, that gives `mirgen tune` its inputs and references.
        architectures: A device must have one of these, if any are given. "sm_90" is compute
            capability 9.0 or later, and "sm_90a" is 9.0 alone, with its own instructions.
    """
    if bool(template) == bool(source) or not isinstance(template or source, str):
        raise TypeError('a family needs either template="name.cu.j2" or source="path/name.cu"')
    if isinstance(include_paths, str) or not all(isinstance(p, str) for p in include_paths):
        raise TypeError(f"include_paths must be a list of strings, got {include_paths!r}")
    if include_paths and template:
        raise TypeError("include_paths goes with source=. A template's headers are in its folder")
    try:
        checked = checked_options("options", options)
    except ArgumentError as error:
        raise TypeError(str(error)) from None
    if trials and not (isinstance(trials, str) and re.fullmatch(r"\w+(\.\w+)*:\w+", trials)):
        raise TypeError(f'trials must name a function, as in "trials.scale:trials", got {trials!r}')
    names = _checked_architectures(architectures)
    if names and read_options(checked).arch:
        raise TypeError("a family with `architectures` cannot also name one in its options")

    def mark(cls: _Class) -> _Class:
        if "__attrs_attrs__" not in vars(cls):
            raise TypeError("a family needs @attrs.frozen(kw_only=True), below @family")
        given = template, source, tuple(include_paths), checked, internal, trials, names
        setattr(cls, FAMILY_MARK, FamilyOptions(*given))
        members = {name: m for base in reversed(cls.__mro__) for name, m in vars(base).items()}
        default_by_rules(cls, [m for m in members.values() if getattr(m, ROLE_MARK, "") == "rule"])
        return cls

    return mark


def _checked_architectures(names: object) -> tuple[str, ...]:
    if not isinstance(names, list | tuple) or not all(
        isinstance(name, str) and number_of(name) >= (90 if name.endswith("a") else 80)
        for name in names
    ):
        raise TypeError(
            f'architectures must be a list like ["sm_90a", "sm_120"], from sm_80 on, got {names!r}'
        )
    return tuple(names)


def rule(method: _Rule) -> _Rule:
    """Declare a condition on the fields. Its docstring is the message of the refusal."""
    setattr(method, ROLE_MARK, "rule")
    return method


@overload
def kernel(method: _Kernel, /) -> _Kernel: ...
@overload
def kernel(*, function: str) -> Callable[[_Kernel], _Kernel]: ...
def kernel(method: Any = None, /, *, function: str = "") -> Any:
    """Declare a kernel. The method's parameters are the values that are bound at the call.

    Args:
        function: With a hand-written source, the `__global__` function, if it does not have the
            method's name. Template arguments may name fields and types: `scale<x_type, width>`.
    """
    if "//" in function or "/*" in function:
        raise TypeError(f"function cannot hold a comment, got {function!r}")
    if function and not re.fullmatch(
        r"\w+(::\w+)*(<[\w:<>, ()*/%+&|.!=?-]*>)?", function, re.ASCII
    ):
        raise TypeError(f'function must be like "scale" or "scale<x_type, 4>", got {function!r}')

    def mark(method: _Kernel) -> _Kernel:
        setattr(method, ROLE_MARK, "kernel")
        setattr(method, FUNCTION_MARK, function)
        return method

    return mark if method is None else mark(method)


def require(condition: bool, message: str) -> None:
    """Inside a `@kernel` method: refuse a call for which `condition` does not hold."""
    if not condition:
        raise ArgumentError(message)


def todo(what: str) -> Any:
    """Mark what `mirgen adopt` cannot know. A build refuses each mark that is left."""
    raise SpecError(f"a todo is left: {what}")
