"""Describes the public surface of whichever mirgen is imported.

Run as a script under a release, it prints that release's part of surface.json.
"""

import ast
import enum
import importlib
import inspect
import json
import textwrap

import typer.main

MODULES = (
    "mirgen",
    "mirgen.dsl",
    "mirgen.emulator",
    "mirgen.integrations.checkpoints",
    "mirgen.integrations.torch",
    "mirgen.integrations.transformers",
    "mirgen.ops",
    "mirgen.runtime",
    "mirgen.testing",
    "mirgen_kernels",
)
# A program gets these from mirgen, and never makes one.
NOT_CONSTRUCTED = ("Bound", "Call", "Graph", "Kernel")
PROTOCOLS = ("__call__", "__enter__", "__exit__")


def parameters(function):
    """Return them as they are written, with no annotations."""
    signature = inspect.signature(function)
    bare = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
    return str(inspect.Signature(bare))


def attributes(cls):
    """Yield the public names of a class and its instances, less those of others' classes."""
    for base in (base for base in cls.__mro__ if base.__module__.startswith("mirgen")):
        names = [*vars(base), *inspect.get_annotations(base)]
        for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(base)))):
            match node:
                case ast.Attribute(value=ast.Name(id="self"), ctx=ast.Store()):
                    names.append(node.attr)
        yield from (name for name in names if name[0] != "_" or name in PROTOCOLS)


def members(cls):
    example = next(iter(cls.examples().values()), None) if hasattr(cls, "examples") else None
    for name in sorted(set(attributes(cls))):
        value = getattr(example or cls, name, None)
        if isinstance(value, enum.Enum) and not example:
            yield name, repr(value.value)
        elif inspect.isroutine(value) and callable(value):
            yield name, parameters(value)
        elif hasattr(value, "bind"):
            yield from ((name, parameters(value)), (f"{name}.bind", parameters(value.bind)))
        else:
            yield name, ""


def of_module(name):
    """Return each exported name and member, with its parameters if it has any."""
    module, found = importlib.import_module(name), {}
    for export in module.__all__:
        value = getattr(module, export)
        found[export] = parameters(value) if inspect.isfunction(value) else ""
        if inspect.isclass(value) and value.__module__.startswith("mirgen"):
            if issubclass(value, Exception):
                found[export] = " ".join(base.__name__ for base in value.__bases__)
            elif not issubclass(value, enum.Enum) and (
                name == "mirgen.dsl" or export not in NOT_CONSTRUCTED
            ):
                found[export] = parameters(value)
            found |= {f"{export}.{member}": text for member, text in members(value)}
    return found


def of_command():
    """Return each flag and argument of each subcommand, with what it takes."""
    from mirgen.cli import app

    group, found = typer.main.get_command(app), {}
    for name, command in {"": group, **group.commands}.items():
        positional = [each for each in command.params if each.opts[0][0] != "-"]
        for each in command.params:
            takes = "required" if each.required else f"default {each.default}"
            for flag in [f"#{positional.index(each)}"] if each in positional else each.opts:
                found[f"{name} {flag}".strip()] = takes + ", repeated" * each.multiple
    return found


if __name__ == "__main__":
    print(
        json.dumps(
            {name: of_module(name) for name in MODULES} | {"command": of_command()}, indent=0
        )
    )
