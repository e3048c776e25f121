"""The options of `mirgen bench model`."""

import enum
import importlib.util
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, NamedTuple

import attrs
import typer

from mirgen.errors import MirgenError

if TYPE_CHECKING:
    from mirgen import DeviceInfo
    from mirgen.bench.harness import Section
    from mirgen.bench.model import Plan


class Part(enum.StrEnum):
    """What may be left out."""

    sampling = "sampling"
    context = "context"
    prompts = "prompts"


Names = Annotated[
    list[str] | None,
    typer.Option(help="A model, such as GPT-OSS-20B. Repeat it. Default: all.", metavar="NAME"),
]
Batches = Annotated[
    list[int] | None, typer.Option(min=1, max=64, help="A model's batch. Repeat it. Default: 1, 8.")
]
Rounds = Annotated[int, typer.Option(min=1, max=99, help="A model's times are medians of so many.")]
Skipped = Annotated[list[Part] | None, typer.Option(help="Leave out these rows of a model.")]
Profile = Annotated[bool, typer.Option("--profile", help="Time each kernel of a model's step.")]
Peer = Annotated[bool, typer.Option("--transformers", help="Time the models in Transformers too.")]
Unpacked = Annotated[bool, typer.Option("--unpacked", help="Time the models with pack=False too.")]
Architecture = Annotated[
    str | None,
    typer.Option(help="Only compile the models' kernels, which needs no GPU.", metavar="sm_90"),
]


class Choice(NamedTuple):
    """The values of those options."""

    names: list[str] | None = None
    batches: list[int] | None = None
    rounds: int = 3
    skipped: list[Part] | None = None
    profile: bool = False
    transformers: bool = False
    unpacked: bool = False

    def check(self) -> None:
        self._names()
        if self.transformers and not all(map(importlib.util.find_spec, ("torch", "transformers"))):
            raise MirgenError("--transformers needs mirgen's `transformers` extra")

    def sections(self, device: "DeviceInfo") -> "Iterator[Section]":
        from mirgen.bench import model
        from mirgen.bench.model_rehearsal import Stage, compile_ahead

        limits = device.multiprocessors, device.max_shared_memory
        stage = Stage(device.name, device.compute_capability, *limits)
        compile_ahead(self._names(), self._plan(), [stage])
        return model.run(self._names(), self._plan())

    def compile_for(self, arch: str) -> int:
        """Compile for any card, and for each that has a tuning profile."""
        from mirgen.bench.model_rehearsal import Stage, compile_ahead
        from mirgen.runtime import profile
        from mirgen.runtime.jit import nvrtc
        from mirgen_kernels import DenseVector

        nvrtc.check_arch(arch)
        cards = ["", *profile.cards(DenseVector._source.folder)]
        stages = [Stage(card, divmod(int(arch.removeprefix("sm_")), 10)) for card in cards]
        return compile_ahead(self._names(), self._plan(), stages)

    def _names(self) -> list[str]:
        from mirgen.bench.model_weights import MODELS

        known = {name.lower(): name for name in MODELS}
        if unknown := [name for name in self.names or () if name.lower() not in known]:
            raise MirgenError(f"--model must be one of {', '.join(MODELS)}, got {unknown[0]!r}")
        return [known[name.lower()] for name in self.names or MODELS]

    def _plan(self) -> "Plan":
        from mirgen.bench.model import Plan

        plan, skipped = Plan(), self.skipped or ()
        return attrs.evolve(
            plan,
            batches=tuple(self.batches or plan.batches),
            rounds=self.rounds,
            sampling=Part.sampling not in skipped,
            long_context=0 if Part.context in skipped else plan.long_context,
            prompts=() if Part.prompts in skipped else plan.prompts,
            profile=self.profile,
            transformers=self.transformers,
            unpacked=self.unpacked,
        )
