"""The `mirgen` command. Each subcommand imports what it needs only when it runs."""

import sys

import typer

from mirgen.cli.bench import bench
from mirgen.cli.build import build
from mirgen.cli.compile import compile_examples
from mirgen.cli.demo import demo
from mirgen.cli.plan import plan
from mirgen.cli.tune import tune
from mirgen.errors import MirgenError

app = typer.Typer(
    help="Build, compile, tune, try and time CUDA kernels that are declared in Python.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(build)
app.command("compile")(compile_examples)
app.command()(tune)
app.command()(plan)
app.command()(demo)
app.command()(bench)


def main() -> None:
    """Run the command line. A refusal is printed without a traceback."""
    try:
        app(prog_name="mirgen")
    except MirgenError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(1)
