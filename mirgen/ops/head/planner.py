"""Chooses an output head's execution for a card, a shape and a policy. It needs no GPU."""

import functools
from collections.abc import Mapping
from typing import Any, Literal

import attrs

from mirgen.errors import ArgumentError
from mirgen.ops.head.engines import misfit
from mirgen.ops.head.execution import Execution, ExecutionName
from mirgen.runtime import profile
from mirgen.runtime.call import scalars
from mirgen.runtime.device.place import Place
from mirgen.runtime.jit import cache
from mirgen_kernels import BlockFp8Linear, DenseVector
from mirgen_kernels._bounded_head import BoundedHead
from mirgen_kernels._shortlist import Shortlist

PROFILED = "OutputHead.top_k"
"""The name under which a profile holds the times of a head's executions."""


@attrs.frozen
class _Generation:
    """What is known of the cards of one major compute capability."""

    shapes: Mapping[tuple[int, int], Execution] = attrs.Factory(dict)
    bounded_from: int | None = None
    """The number of weights from which the bounded executions gain."""


_GENERATIONS = {
    9: _Generation(bounded_from=25_000_000),
    # From libmir-cuda 0.3.0, and not measured here.
    12: _Generation(dict.fromkeys([(2816, 262144), (4096, 151936)], Execution.auto_refined)),
}


def _admitted(major: int) -> bool:
    return major == 9 or major >= 12


def _capability(value: Any) -> tuple[int, int]:
    if not (isinstance(value, tuple | list) and len(value) == 2):
        raise ArgumentError(f"Hardware: compute_capability must be (major, minor), got {value!r}")
    major, minor = map(scalars.converter("Hardware", "compute_capability", "u32"), value)
    return major, minor


@attrs.frozen
class Hardware:
    """A card. With its `name`, as `mirgen.device_info` gives it, tuning profiles apply."""

    compute_capability: tuple[int, int] = attrs.field(converter=_capability)
    name: str = ""


def _one_of(*choices: str) -> Any:
    def check(_: object, field: "attrs.Attribute[str]", value: object) -> None:
        scalars.choose("Policy", field.name, value, choices)

    return check


@attrs.frozen
class Policy:
    """What the planner may choose.

    Attributes:
        numerical: "throughput" accepts results that may differ from the exact ones.
        admission: "experimental" accepts executions that are not validated for the card and shape.
        output_head: "auto", or an execution other than `auto_refined`. A quantized one is honoured
            only with both "throughput" and "experimental".
    """

    numerical: Literal["validated", "throughput"] = attrs.field(
        default="validated", validator=_one_of("validated", "throughput")
    )
    admission: Literal["stable", "experimental"] = attrs.field(
        default="stable", validator=_one_of("stable", "experimental")
    )
    output_head: Literal["auto"] | Execution | ExecutionName = attrs.field(
        default="auto", validator=_one_of("auto", *(e for e in Execution if e != "auto_refined"))
    )

    @property
    def _lacks(self) -> str:
        """The settings that approximate executions still need."""
        lacking = ['numerical="throughput"'] * (self.numerical != "throughput")
        lacking += ['admission="experimental"'] * (self.admission != "experimental")
        return " and ".join(lacking)


@attrs.frozen
class HeadPlan:
    """An execution, where the choice came from, and why, in one line."""

    execution: Execution
    source: Literal["tuned", "explicit_policy", "fallback"]
    reason: str


@attrs.frozen
class Planner:
    """Plans for one card under one policy."""

    hardware: Hardware
    policy: Policy = attrs.Factory(Policy)

    def __attrs_post_init__(self) -> None:
        for name, value, kind in (
            ("hardware", self.hardware, Hardware),
            ("policy", self.policy, Policy),
        ):
            if not isinstance(value, kind):
                raise ArgumentError(
                    f"Planner: {name} must be a mirgen.ops.{kind.__name__}, got {value!r}"
                )

    def plan_output_head(self, input_features: int, output_features: int) -> HeadPlan:
        """Return the fastest execution that the policy allows for a head of this shape."""
        owner = "Planner.plan_output_head"
        columns = scalars.converter(owner, "input_features", "dim")(input_features)
        rows = scalars.converter(owner, "output_features", "dim")(output_features)
        if self.policy.output_head != "auto":
            return self._explicit(Execution(self.policy.output_head), columns)
        return self._measured(columns, rows) or self._known(columns, rows)

    @property
    def _major(self) -> int:
        return self.hardware.compute_capability[0]

    @property
    def _generation(self) -> _Generation:
        return _GENERATIONS.get(self._major, _Generation())

    @property
    def _bounded(self) -> list[Execution]:
        """The bounded executions that `auto` may give, the fastest last."""
        return [Execution.int8_bounded] + [Execution.int4_bounded] * (not self.policy._lacks)

    def _explicit(self, execution: Execution, columns: int) -> HeadPlan:
        if execution is not Execution.bf16:
            if self.policy._lacks:
                return _fallback(f"the policy {execution} also needs {self.policy._lacks}")
            if not _admitted(self._major):
                return _fallback(
                    f"{execution} is admitted on compute capability 9, and from 12 on, but the "
                    f"card's is {self._major}"
                )
            if why := misfit(execution, columns):
                return _fallback(why)
        return HeadPlan(execution, "explicit_policy", f"the policy asks for {execution}")

    def _measured(self, columns: int, rows: int) -> HeadPlan | None:
        shape = {"input_features": columns, "output_features": rows}
        package = DenseVector._source.folder
        entry = profile.find(package, self.hardware.name, PROFILED, shape, source_digest())
        if entry is None or Execution.bf16 not in entry.microseconds:
            return None
        times = entry.microseconds
        allowed = [Execution.bf16, *self._bounded, self._generation.shapes.get((columns, rows))]
        timed = [e for e in allowed if e and e in times and not misfit(e, columns)]
        best = min(timed, key=times.__getitem__)
        reason = f"it is the fastest that the policy allows, as measured on {self.hardware.name}: "
        return HeadPlan(best, "tuned", reason + ", ".join(f"{e} {times[e]:.0f} us" for e in timed))

    def _known(self, columns: int, rows: int) -> HeadPlan:
        cards = f"compute capability {self._major}"
        if execution := self._generation.shapes.get((columns, rows)):
            return HeadPlan(execution, "tuned", f"it is validated for this shape on {cards}")
        execution, least = self._bounded[-1], self._generation.bounded_from
        if why := misfit(execution, columns):
            return _fallback(why)
        if least is None:
            return _fallback(
                f"nothing faster is validated for this shape on {cards}: "
                f"`mirgen tune --shape {columns}x{rows}` measures it on your card"
            )
        gain = f"{execution} gains on {cards} from {least:,} weights on"
        if columns * rows < least:
            return _fallback(f"{gain}, and this head has {columns * rows:,}")
        exact = execution is Execution.int8_bounded
        kind = "its top k is exact" if exact else "the policy accepts a statistical bound"
        return HeadPlan(execution, "tuned", f"{gain}, and {kind}")


def check_policy(owner: str, policy: object) -> None:
    """Refuse anything but a `Policy` or None."""
    if not isinstance(policy, Policy | None):
        raise ArgumentError(f"{owner}: policy must be a mirgen.ops.Policy, got {policy!r}")


def plan_for(place: Place, policy: Policy | None, columns: int, rows: int) -> HeadPlan:
    """Plan for the card that a weight is on."""
    hardware = Hardware(place.backend.compute_capability, place.backend.card)
    return Planner(hardware, policy or Policy()).plan_output_head(columns, rows)


def _fallback(reason: str) -> HeadPlan:
    return HeadPlan(Execution.bf16, "fallback", reason)


@functools.cache
def source_digest() -> str:
    """Stand for all the kernels that a profile's times of a head depend on."""
    families = (DenseVector, BlockFp8Linear, Shortlist, BoundedHead)
    return cache.digest(*(family._source.digest for family in families))[:16]
