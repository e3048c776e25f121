"""Loads a checkpoint. Whatever can be refused is refused before a weight is read."""

import contextlib
import functools
import math
import os

import attrs

from mirgen import dtypes
from mirgen.errors import ArgumentError, FileError, os_errors
from mirgen.integrations.checkpoints.config import CONFIG, Config
from mirgen.integrations.checkpoints.files import ModelFiles
from mirgen.integrations.checkpoints.sources import Hub, OutOfReach
from mirgen.integrations.checkpoints.spellings import Spelling
from mirgen.models import memory
from mirgen.models.architecture import Architecture
from mirgen.models.architectures import describe
from mirgen.models.assembly import assemble, execution_for, refuse_execution
from mirgen.models.locating import locate
from mirgen.models.packing import Packer
from mirgen.models.parts import Parts, Progress
from mirgen.models.reading import Reader
from mirgen.ops import Execution
from mirgen.ops.head.engines import ENGINES, misfit
from mirgen.runtime.call import scalars
from mirgen.runtime.cuda import device_info
from mirgen.runtime.device.arrays import HOST
from mirgen.runtime.device.backend import EMULATOR
from mirgen.runtime.device.place import backend_for

__all__ = ["assemble", "load_parts"]

_TOKENIZER_FILES = (
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    "chat_template.json",
)
_WITHOUT_JSON = ("tokenizer.model", "vocab.json", "merges.txt", "tekken.json")


def load_parts(
    name_or_folder: str | os.PathLike[str],
    *,
    revision: str | None = None,
    context: int | None = None,
    head: str | None = None,
    pack: bool | None = None,
    progress: Progress | None = None,
) -> Parts:
    """Read a model to CuPy's current GPU, or to NumPy's arrays inside `mirgen.emulate()`.

    Args:
        revision: A branch, tag or commit of a model on the hub.
        context: The most tokens of a sequence, if that is to be less than the model's limit.
        head: An `Execution` of the head. By default, it is the fastest that is exact.
    """
    if not isinstance(name_or_folder, str | os.PathLike) or name_or_folder == "":
        raise ArgumentError(f"load: model must be a folder or a hub name, got {name_or_folder!r}")
    name = os.fspath(name_or_folder)
    with os_errors(f"loading {name}"):
        return _load(ModelFiles(name, revision), context, head, pack, progress or (lambda *_: None))


def _load(
    files: ModelFiles, context: int | None, head: str | None, pack: bool | None, progress: Progress
) -> Parts:
    config, name = Config(files), files.model
    if (path := files.source.locate(CONFIG)) is None:
        raise FileError(f"{name} has no {CONFIG}")
    architecture = describe(config.levels[0], config.name)
    if context is not None:
        if (context := scalars.converter("load", "context", "dim")(context)) > architecture.context:
            raise ArgumentError(
                f"load: context={context} is past {name}'s limit of {architecture.context} tokens"
            )
        architecture = attrs.evolve(architecture, context=context)
    packer = Packer(architecture, pack)
    is_quantized = Spelling(files, config).method is not None
    backend = backend_for("load", "the model", HOST if EMULATOR.get() else device_info().index)
    execution = execution_for(architecture, backend, head)
    if why := misfit(execution, architecture.hidden):
        raise ArgumentError(f"load: the head {why}")
    if isinstance(files.source, Hub):  # The files say more, but must first be downloaded.
        memory.require(
            name,
            _weights(architecture) * (1 if is_quantized else 3 if packer.is_on else 4) // 2,
            True,
        )
    with contextlib.suppress(OutOfReach):
        files.source.locate("generation_config.json")

    reader = Reader(architecture, locate(architecture, files, config), packer)
    if not reader.head_is_bf16:
        refuse_execution(head)
    needed = reader.peak_bytes(_head_bytes(architecture, execution) * reader.head_is_bf16)
    memory.require(name, needed)
    done, total = 0, reader.file_bytes

    def tell(size: int) -> None:
        nonlocal done
        done += size
        progress("loading", done, total)

    tell(0)
    with memory.running_out(name, needed):
        reader.read(tell)
        parts = assemble(architecture, reader, head=head, name=name)
    fetch = functools.partial(_fetch_tokenizer, files)
    return attrs.evolve(parts, folder=path.parent, fetch_tokenizer=fetch, packing=packer.report)


def _weights(architecture: Architecture) -> int:
    roles = (r for r in architecture.roles() if r.kind != "head" or not architecture.tied)
    return sum(math.prod(role.shape) * (3 if role.kind == "experts" else 1) for role in roles)


def _head_bytes(architecture: Architecture, execution: Execution) -> int:
    layout = ENGINES[execution](architecture.hidden, architecture.vocabulary).layout
    return sum(math.prod(shape) * dtypes.BY_NAME[kind].itemsize for shape, kind in layout.values())


def _fetch_tokenizer(files: ModelFiles) -> None:
    """Offline, the tokenizer makes do with the files that are in the cache."""

    def fetch(name: str) -> bool:
        with contextlib.suppress(OutOfReach):
            return files.source.locate(name) is not None
        return False

    for name in _TOKENIZER_FILES + _WITHOUT_JSON * (not fetch("tokenizer.json")):
        fetch(name)
