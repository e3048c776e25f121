"""The `mirgen` command. Each subcommand imports what it needs only when it runs."""

import io
import sys
import traceback
from typing import Annotated

import typer

from mirgen import __version__
from mirgen.cli.adopt import adopt
from mirgen.cli.bench import bench
from mirgen.cli.build import build
from mirgen.cli.cache import cache as show_cache
from mirgen.cli.compile import compile_kernels
from mirgen.cli.demo import demo
from mirgen.cli.doctor import doctor
from mirgen.cli.generate import chat, generate
from mirgen.cli.init import init
from mirgen.cli.plan import plan
from mirgen.cli.tune import tune
from mirgen.errors import MirgenError, os_errors

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(generate)
app.command()(chat)
app.command()(init)
app.command()(adopt)
app.command()(build)
app.command("compile")(compile_kernels)
app.command()(tune)
app.command()(plan)
app.command("cache")(show_cache)
app.command()(doctor)
app.command()(demo)
app.command()(bench)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"mirgen {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    context: typer.Context,
    show: Annotated[
        bool, typer.Option("--traceback", help="Show Python's traceback with an error.")
    ] = False,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show mirgen's version.")
    ] = False,
) -> None:
    """Build, tune and time CUDA kernels that are declared in Python, and run models on them."""
    context.ensure_object(dict)["traceback"] = show


def main() -> None:
    """Run the command line. A refusal is printed without a traceback."""
    options: dict[str, bool] = {}
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A file's name need not be text in the terminal's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with os_errors():
            app(prog_name="mirgen", obj=options)
    except MirgenError as error:
        if options.get("traceback"):
            traceback.print_exception(error)
        print(f"error: {error}", file=sys.stderr)
        sys.exit(1)
