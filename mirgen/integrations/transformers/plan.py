"""Matches a checkpoint's tensors to a model's, before any weight is read."""

import collections
import functools
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from mirgen.errors import FileError
from mirgen.integrations.checkpoints.experts import Layers
from mirgen.integrations.checkpoints.parts import DTYPES, FLOATS, IGNORED, UNUSED
from mirgen.integrations.checkpoints.stored import Stored
from mirgen.integrations.transformers import experts, replacing
from mirgen.integrations.transformers.filling import Filling, some


class Step(NamedTuple):
    """Some reading, and its bytes."""

    size: int
    run: Callable[[], None]


class Plan:
    """Making one checks the name, dtype and shape of every tensor.

    Attributes:
        steps: Run in order, they fill the model.
    """

    def __init__(self, filling: Filling) -> None:
        checkpoint, self._filling, self._naming = filling.checkpoint, filling, filling.naming
        self._files, self._tensors = checkpoint._files, checkpoint._tensors
        self._config, self._wanted = checkpoint._config, filling.naming.wanted
        self._unread, self._filled = dict.fromkeys(self._files.names), set[str]()
        self._ties: dict[str, str] = dict(filling.model.all_tied_weights_keys)
        self.steps: list[Step] = []
        for prefix, layers in self._tensors.expert_layers.items():
            self._plan_experts(prefix, layers)
        for layer, names in self._tensors.index.modules.items():
            if any(name in self._unread for name in names.values()):
                self._plan_if_quantized(layer, names)
        # These need room for a second copy, which the card has while it is still empty.
        self.steps.sort(key=lambda step: -step.size)
        self._plan_floats()
        self._check_missing()
        self._check_unread()
        self.steps = [Step(0, filling.make_buffers), *self.steps, Step(0, filling.tie)]

    def _add(self, names: Iterable[str], targets: Iterable[str], run: Any, *given: Any) -> None:
        size = 0
        for name in names:
            size += self._files.entry(name).size
            self._unread.pop(name, None)
        self._filled.update(targets)
        self.steps.append(Step(size, functools.partial(run, *given)))

    def _check_shape(self, what: str, shape: Sequence[int], wanted: Sequence[int]) -> None:
        if tuple(shape) != tuple(wanted):
            raise self._config.disagreement(
                f"it makes {what} {list(wanted)}, but the file has {list(shape)}"
            )

    def _check_bias(self, found: Stored, target: str, rows: int | None = None) -> None:
        """GPTQ's writers may add a bias that the model lacks, which then counts."""
        if not found.check_bias(rows) and target in self._wanted:
            raise FileError(f"{self._files.model} has no tensor {found.parts.name('bias')}")

    def _check_unconverted(self, name: str) -> None:
        if self._naming.target(name)[1]:
            raise FileError(
                f"{name} of {self._files.model} is quantized, but Transformers splits, merges or "
                "permutes it as it loads, which can be done only to floats"
            )

    def _plan_experts(self, prefix: str, layers: Layers) -> None:
        target, _ = self._naming.target(f"{prefix}.experts.down_proj")
        if target not in self._wanted or not experts.is_experts(self._filling.owner(target)):
            return
        module, path = self._filling.owner(target), target.rpartition(".")[0]
        every = (n for own in layers.values() for n in ([own] if isinstance(own, str) else own))
        parts = [self._tensors.index.names(layer) for layer in every]
        is_quantized = any(own.keys() - IGNORED - {"weight"} for own in parts)
        if not (is_quantized or ("gate" in layers and module.has_gate and any(parts))):
            return  # Transformers' rules know what to do.
        found, names = self._tensors.find_experts(prefix), [n for p in parts for n in p.values()]
        count, *sizes = module.down_proj.shape
        wanted = count, *(sizes[::-1] if module.is_transposed else sizes)
        what = f"the experts of {found.matrices['down'].parts.layers[0]}"
        self._check_shape(what, found.sizes, wanted)
        for role, matrix in found.matrices.items():
            self._check_bias(matrix, f"{target}_bias", found.rows(role))
        targets = [f"{path}.{name}" for name in experts.weight_names(module)]
        if any(matrix.scheme for matrix in found.matrices.values()):
            if "gate_up" in layers:
                self._check_unconverted(f"{prefix}.experts.gate_up_proj")
            make = replacing.for_experts(module, found, f"{prefix} of {self._files.model}")
            self._add(names, targets, self._filling.replace_experts, path, found, make)
        elif "gate" in layers:
            taken = (".weight", ".bias")[: 1 + module.has_bias]
            names = [name for name in names if name.endswith(taken)]
            self._add(names, targets, self._filling.fuse_experts, path, found)

    def _plan_if_quantized(self, layer: str, names: dict[str, str]) -> None:
        target = self._naming.target(f"{layer}.weight")[0]
        if target not in self._wanted or self._wanted[target].dim() != 2:
            return
        extras = (names[part] for part in names.keys() - IGNORED - {"weight"})
        is_float = "weight" not in names or self._files.entry(names["weight"]).dtype in FLOATS
        if is_float and all(self._naming.target(name)[0] in self._wanted for name in extras):
            return
        if (found := self._tensors.find(layer)).scheme:
            self._check_unconverted(f"{layer}.weight")
            self._check_bias(found, _bias_of(target))
            self._plan_layers(found, target)

    def _plan_layers(self, found: Stored, target: str) -> None:
        """A quantized weight also fills the layers that are tied to it, if the file lacks them."""
        layer, source = found.parts.layers[0], self._ties.get(target, target)
        tied = {source, *(name for name, own in self._ties.items() if own == source)} - {target}
        names = [name for name in found.parts.all_names if name.rpartition(".")[2] not in IGNORED]
        makers, biases = {}, {}
        for own in (target, *sorted(tied - self._tied_in_file - self._filled)):
            module, bias = self._filling.owner(own), _bias_of(own)
            what = f"{layer} ({', '.join(names)})"
            self._check_shape(what, found.shape, replacing.shape_of(module))
            makers[own] = replacing.for_layer(module, f"{layer} of {self._files.model}")
            if makers[own] is replacing.linear and own == target and "bias" in found.parts:
                biases[own] = found.parts.name("bias")
            elif makers[own] is replacing.linear and bias in self._wanted:
                self._check_shape(bias, self._files.entry(bias).shape, found.shape[:1])
                biases[own] = bias
        names, targets = [*names, *biases.values()], [*makers, *map(_bias_of, biases)]
        self._add(names, targets, self._filling.replace_layers, found, makers, biases)

    @functools.cached_property
    def _tied_in_file(self) -> set[str]:
        layers = (
            layer
            for layer, parts in self._tensors.index.modules.items()
            if self._ties and parts.keys() - IGNORED and ".experts." not in layer
        )
        return {self._naming.target(f"{layer}.weight")[0] for layer in layers}

    def _plan_floats(self) -> None:
        wanted, converted = self._wanted, collections.defaultdict[str, list[str]](list)
        for name in [*self._unread]:
            target, pattern = self._naming.target(name)
            if target not in wanted:
                continue
            entry, is_float = self._files.entry(name), wanted[target].is_floating_point()
            if entry.dtype not in ((*FLOATS, "F64") if is_float else DTYPES):
                raise FileError(
                    f"{name} of {self._files.model} must be {wanted[target].dtype}, got {entry}"
                )
            if target in self._filled:
                raise FileError(f"{self._files.model} has {target} twice, once as {name}")
            if pattern:
                converted[target].append(name)
            else:
                self._check_shape(name, entry.shape, wanted[target].shape)
                self._add([name], [target], self._filling.read, name, target)
        for target, names in converted.items():
            made = self._filling.converted(names, target, "meta")
            for name, tensor in made.items():
                self._check_shape(f"{name} (from {some(names)})", tensor.shape, wanted[name].shape)
            self._add(names, made, self._filling.convert, names, target)

    def _check_missing(self) -> None:
        there = self._filled | {self._ties[name] for name in self._filled & self._ties.keys()}
        if missing := [name for name in self._wanted if not {name, self._ties.get(name)} & there]:
            raise FileError(f"{self._files.model} has no tensor {some(missing)}")

    def _check_unread(self) -> None:
        """A tensor inside one of the model's layers may change what that computes."""
        model, spare = self._filling.model, []
        modules = model.named_modules()
        layers = {name for name, own in modules if not own._modules or experts.is_experts(own)}
        for name in self._unread:
            path = (target := self._naming.target(name)[0]).split(".")
            if path[-1] in UNUSED or self._naming.is_spare(target):
                continue
            if any(".".join(path[:end]) in layers for end in range(len(path))):
                kind = type(model).__name__
                raise FileError(f"{self._files.model} has {name}, which {kind} does not know")
            spare.append(name)
        if spare:
            message = f"load leaves out {some(spare)}, since the model has no such layer"
            warnings.warn(message, stacklevel=4)


def _bias_of(weight: str) -> str:
    return f"{weight.rpartition('.')[0]}.bias"
