"""`mirgen generate` and `mirgen chat`."""

import io
import sys
from typing import Annotated, Any

import typer

from mirgen.errors import MirgenError

_INTERRUPTED = 130


def _sampling(text: str) -> Any:
    return typer.Option(help=f"{text} Default: the model's.", show_default=False)


Name = Annotated[
    str, typer.Argument(metavar="MODEL", help="A folder, or a name on the Hugging Face hub.")
]
System = Annotated[str | None, typer.Option(help="The system prompt.")]
Length = Annotated[int | None, typer.Option(min=1, help="The longest reply. Default: no limit.")]
Temperature = Annotated[float | None, _sampling("0 is greedy.")]
TopK = Annotated[int | None, _sampling("Draw among this many best tokens. 0 is all.")]
TopP = Annotated[float | None, _sampling("Draw among the best that have this probability.")]
MinP = Annotated[float | None, _sampling("Leave out tokens below this share of the best's chance.")]
Penalty = Annotated[float | None, _sampling("Above 1, it makes repeats less likely.")]
Presence = Annotated[float | None, _sampling("Lowers the logit of each token that a reply has.")]
Frequency = Annotated[float | None, _sampling("The same, for each time that the reply has it.")]
Biases = Annotated[
    list[str] | None,
    typer.Option(help="Adds to a token's logit. Repeat it for more.", metavar="ID=NUMBER"),
]
Bans = Annotated[
    list[int] | None, typer.Option(help="A token never to draw. Repeat it for more.", metavar="ID")
]
Seed = Annotated[int | None, typer.Option(min=0, max=2**64 - 1, help="Repeats the draws.")]
Context = Annotated[
    int | None, typer.Option(min=1, help="The most tokens in all. Default: the model's limit.")
]
Pack = Annotated[
    bool | None,
    typer.Option(help="Keep bf16 weights in 12 bits, with no loss. Default: where that is faster."),
]
Emulate = Annotated[bool, typer.Option("--emulate", help="Run on the CPU emulator, slowly.")]


def generate(
    call: typer.Context,
    model: Name,
    prompt: Annotated[str, typer.Argument(help="The user's message, or - to read it from stdin.")],
    system: System = None,
    raw: Annotated[
        bool, typer.Option("--raw", help="Continue the text, without the chat template.")
    ] = False,
    max_new_tokens: Length = None,
    temperature: Temperature = None,
    top_k: TopK = None,
    top_p: TopP = None,
    min_p: MinP = None,
    repetition_penalty: Penalty = None,
    presence_penalty: Presence = None,
    frequency_penalty: Frequency = None,
    logit_bias: Biases = None,
    ban: Bans = None,
    seed: Seed = None,
    context: Context = None,
    pack: Pack = None,
    emulate: Emulate = False,
) -> None:
    """Stream a language model's answer to a prompt.

    Only the answer goes to stdout. A model with no chat template continues the text.
    """
    if prompt == "-":
        prompt = sys.stdin.read().removeprefix("\N{BOM}") if _open_stdin() else ""
    if not prompt:
        raise MirgenError("the prompt is empty")
    if raw and system is not None:
        raise MirgenError("--system needs the chat template, which --raw leaves out")

    from mirgen.cli.speaker import Speaker

    speaker = Speaker(call.params)
    is_chat = system is not None or (speaker.has_template and not raw)
    _, was_interrupted = speaker.answer([*_start(system), _user(prompt)] if is_chat else prompt)
    if was_interrupted:
        raise typer.Exit(_INTERRUPTED)


def chat(
    call: typer.Context,
    model: Name,
    system: System = None,
    max_new_tokens: Length = None,
    temperature: Temperature = None,
    top_k: TopK = None,
    top_p: TopP = None,
    min_p: MinP = None,
    repetition_penalty: Penalty = None,
    presence_penalty: Presence = None,
    frequency_penalty: Frequency = None,
    logit_bias: Biases = None,
    ban: Bans = None,
    seed: Seed = None,
    context: Context = None,
    pack: Pack = None,
    emulate: Emulate = False,
) -> None:
    """Chat with a language model, a line at a time.

    Ctrl-C stops a reply, /clear forgets the chat so far, and Ctrl-D leaves.
    """
    from mirgen.cli.speaker import Speaker, note
    from mirgen.models.prompts import ContextFull

    speaker, messages = Speaker(call.params), _start(system)
    if not speaker.has_template:
        raise MirgenError(f"{model} has no chat template. `mirgen generate` can continue a text")
    is_open = _open_stdin()
    while is_open and (line := _next_line()) is not None:
        if line == "/clear":
            messages = _start(system)
        elif line:
            try:
                reply, _ = speaker.answer([*messages, _user(line)])
                messages += _user(line), reply
            except ContextFull:
                note(
                    f"The context of {speaker.model.context} tokens has no room for that. "
                    "/clear starts afresh."
                )


def _start(system: str | None) -> list[dict[str, str]]:
    return [] if system is None else [{"role": "system", "content": system}]


def _user(text: str) -> dict[str, str]:
    return {"role": "user", "content": text}


def _open_stdin() -> bool:
    """Tell whether there is a stdin, and let it take any bytes and line ends."""
    if isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(errors="replace", newline=None)
    return sys.stdin is not None


def _next_line() -> str | None:
    """`input` writes its prompt to stdout, so it serves only where that is the terminal too."""
    from mirgen.cli.speaker import note

    is_typed = sys.stdin.isatty()
    if all(each and each.isatty() for each in (sys.stdin, sys.stdout, sys.stderr)):
        import readline  # noqa: F401  It gives `input` its editing and its history.

        try:
            line = input("> ") + "\n"
        except EOFError:
            line = ""
    else:
        if is_typed:
            note("> ", end="")
        line = sys.stdin.readline()
    if is_typed and not line:
        note("")
    return line.removeprefix("\N{BOM}").strip() if line else None
