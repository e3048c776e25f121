"""`mirgen bench`."""

import enum
import importlib.util
import json
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import attrs
import typer

from mirgen.cli import bench_model
from mirgen.cli.shapes import GPT_OSS, parse_shape
from mirgen.cli.tables import print_table
from mirgen.errors import DeviceError, MirgenError

if TYPE_CHECKING:
    from mirgen.bench.harness import Bench, Result, Section

_JSON_VERSION = 1


class Family(enum.StrEnum):
    """What can be timed."""

    head = "head"
    sampling = "sampling"
    moe = "moe"
    quantized_moe = "quantized-moe"
    linear = "linear"
    attention = "attention"
    cast = "cast"
    embedding = "embedding"
    launch = "launch"
    program = "program"
    accelerate = "accelerate"
    model = "model"


def bench(
    family: Annotated[Family | None, typer.Argument(help="One family. Default: all.")] = None,
    shape: Annotated[
        list[str] | None,
        typer.Option(
            help=f"The head's shape. Repeat it for more. Default: {GPT_OSS}, GPT-OSS's.",
            metavar="HIDDENxVOCAB",
        ),
    ] = None,
    json_file: Annotated[
        Path | None, typer.Option("--json", help="Also write the results here.", metavar="FILE")
    ] = None,
    model: bench_model.Names = None,
    batch: bench_model.Batches = None,
    rounds: bench_model.Rounds = 3,
    skip: bench_model.Skipped = None,
    profile: bench_model.Profile = False,
    transformers: bench_model.Peer = False,
    unpacked: bench_model.Unpacked = False,
    compile_for: bench_model.Architecture = None,
) -> None:
    """Time mirgen's kernels and whole models on this GPU, beside PyTorch.

    Each result is checked first.
    """
    models = bench_model.Choice(model, batch, rounds, skip, profile, transformers, unpacked)
    if family not in (None, Family.model) and (compile_for or models != bench_model.Choice()):
        raise MirgenError(f"these options are for `mirgen bench model`, and not for {family}")
    shapes = [_parse_shape(text) for text in shape or [GPT_OSS]]
    if json_file and (json_file.is_dir() or not json_file.parent.is_dir()):
        raise MirgenError(f"--json: {json_file} must be a file in a folder that exists")

    if family in (None, Family.model):
        models.check()
    if compile_for:
        print(f"the models' {models.compile_for(compile_for)} kernels are in the cache")
        return

    from mirgen.bench.harness import Bench, torch
    from mirgen.runtime.cuda import cupy
    from mirgen.runtime.files import replacing

    sections = []
    try:
        run = Bench()
        rate = run.read_rate()
        print(f"{run.device.name} ({run.device.arch}) reads {rate:.2f} TB/s")
        if family is not Family.model and not torch():
            print("PyTorch with CUDA is not installed, so its times are left out")
        for section in _sections(run, [family] if family else list(Family), shapes, models):
            _print(section, rate)
            sections.append(section)
            cupy().get_default_memory_pool().free_all_blocks()
    except MemoryError as error:
        raise DeviceError(f"the benchmark does not fit in the GPU's memory: {error}") from None
    if json_file:
        report = {
            "version": _JSON_VERSION,
            "device": attrs.asdict(run.device),
            "read_terabytes_per_second": rate,
            "sections": [attrs.asdict(section) for section in sections],
        }
        try:
            with replacing(json_file) as partial:
                partial.write_text(json.dumps(report, indent=2) + "\n", encoding="utf-8")
        except OSError as error:
            raise MirgenError(f"--json: cannot write {json_file}: {error.strerror}") from None


def _parse_shape(text: str) -> tuple[int, int]:
    columns, rows = parse_shape(text)
    if columns % 64:
        raise MirgenError(
            f"--shape must be like {GPT_OSS}, with a hidden size that is a multiple of 64, "
            f"got {text!r}"
        )
    return columns, rows


def _sections(
    run: "Bench", families: list[Family], shapes: list[tuple[int, int]], models: bench_model.Choice
) -> "Iterator[Section]":
    from mirgen.bench import (
        attention,
        cast,
        embedding,
        head,
        launch,
        linear,
        moe,
        program,
        quantized_moe,
        sampling,
    )
    from mirgen.bench.harness import torch

    others = {Family.cast: cast.run, Family.embedding: embedding.run, Family.launch: launch.run}
    others |= {Family.attention: attention.run, Family.program: program.run}
    several = {
        Family.moe: moe.run,
        Family.quantized_moe: quantized_moe.run,
        Family.linear: linear.run,
    }
    by_shape = {Family.head: head.run, Family.sampling: sampling.run}
    for family in families:
        if family in by_shape:
            for shape in shapes:
                yield from by_shape[family](run, *shape)
        elif family in several:
            yield from several[family](run)
        elif family is Family.model:
            yield from models.sections(run.device)
        elif family is Family.accelerate:
            if torch() and importlib.util.find_spec("transformers"):
                yield from importlib.import_module("mirgen.bench.accelerate").run(run)
            else:
                print("\n`accelerate` is left out: it needs the `transformers` extra")
        else:
            yield others[family](run)


def _print(section: "Section", read_rate: float) -> None:
    print(f"\n{section.title}")
    if section.results:
        print_table(
            ["work", "peer", "us", "limit", "TB/s", "of read rate", "peer's us", "speed-up"],
            [_row(result, read_rate) for result in section.results],
            text_columns=2,
        )
    for fact, value in section.facts.items():
        print(f"{fact}: {value:,}", flush=True)


def _row(result: "Result", read_rate: float) -> list[str]:
    rate, peer = result.bytes_moved / result.microseconds / 1e6, result.peer_microseconds
    limit = result.bytes_moved / read_rate / 1e6
    return [
        result.name,
        result.peer if peer else "",
        f"{result.microseconds:.1f}",
        *([f"{limit:.1f}", f"{rate:.2f}", f"{rate / read_rate:.0%}"] if rate else [""] * 3),
        *([f"{peer:.1f}", f"{peer / result.microseconds:.2f}x"] if peer else ["", ""]),
    ]
