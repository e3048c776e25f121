"""One run of `mirgen tune`: its progress bar, its report, and saving as it goes."""

import textwrap
from collections.abc import Callable, Sequence
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from mirgen.errors import DeviceError
from mirgen.runtime import Family, profile
from mirgen.runtime.cuda import cupy, device_info
from mirgen.testing import Device
from mirgen.tuning.search import Outcome, Tuner, describe
from mirgen.tuning.stopwatch import Stopwatch


def run(
    families: Sequence[Family], path: Path, afterwards: Sequence[Callable[[], profile.Entry]] = ()
) -> bool:
    """Tune, and tell whether every kernel had a right candidate.

    Args:
        afterwards: Each times something that uses the tuned kernels, for the profile to keep.
    """
    card = device_info().name
    # This shows now, and not after the first kernel, that the file cannot be written.
    profile.record(path)
    print(f"Tuning on {card}, into {path}")
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
    all_right = True
    try:
        with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
            task = bar.add_task("", total=len(families) + len(afterwards))
            finished = 0

            def show(kernel: str, done: int, steps: int) -> None:
                bar.update(task, description=kernel, completed=finished + done / steps)

            tuner = Tuner(
                card=card,
                make_device=lambda: Device("gpu"),
                time=Stopwatch(),
                progress=show,
            )
            for family in families:
                for outcome in tuner.tune(family):
                    if outcome.entry:
                        profile.record(path, outcome.entry)
                    all_right &= outcome.entry is not None
                    print(report(family, outcome))
                finished += 1
                cupy().get_default_memory_pool().free_all_blocks()
            for measure in afterwards:
                show("whole calls", 0, 1)
                profile.record(path, entry := measure())
                times = ", ".join(f"{name} {time} us" for name, time in entry.microseconds.items())
                print(f"{entry.kernel}({describe(entry.geometry)})\n  {times}")
                finished += 1
    except MemoryError as error:
        raise DeviceError(f"tuning does not fit in memory: {error}") from None
    return all_right


def report(family: Family, outcome: Outcome) -> str:
    """Say what won, and what was rejected."""
    lines = [f"{outcome.kernel}({describe(family._geometry())})"]
    if entry := outcome.entry:
        times = entry.microseconds
        default = f"{times['default']} us" if "default" in times else "REJECTED"
        lines.append(
            f"  {describe(entry.values)}: {times['tuned']} us, the best of {outcome.timed} "
            f"(the default: {default})"
        )
    else:
        lines.append("  no candidate is right, so nothing is saved")
    lines += [
        f"  rejected {values}, since {textwrap.indent(why, '    ').lstrip()}"
        for values, why in outcome.rejected.items()
    ]
    return "\n".join(lines)
