"""Gives a model that has no memory yet its tensors and its quantized modules."""

from collections.abc import Sequence
from typing import Any

import torch
from transformers import PreTrainedModel

from mirgen.errors import FileError
from mirgen.integrations.checkpoints import Checkpoint, transfer, unpacking
from mirgen.integrations.checkpoints.experts import StoredExperts
from mirgen.integrations.checkpoints.parts import DTYPES
from mirgen.integrations.checkpoints.stored import Stored
from mirgen.integrations.transformers import replacing
from mirgen.integrations.transformers.naming import Naming


class Filling:
    """The steps that a `Plan` is made of. A target is the name of a tensor in the model."""

    def __init__(self, model: Any, checkpoint: Checkpoint, device: torch.device) -> None:
        self.model, self.checkpoint, self.naming = model, checkpoint, Naming(model)
        self._files, self._device, self._dtype = checkpoint._files, device, model.config.dtype

    def owner(self, target: str) -> Any:
        return self.model.get_submodule(target.rpartition(".")[0])

    def make_buffers(self) -> None:
        """Work out those that no file has, such as rotary frequencies. This comes first."""
        for module in self.model.modules():
            for name, buffer in module.named_buffers(recurse=False):
                module._buffers[name] = torch.empty_like(buffer, device=self._device)
            module._is_hf_initialized = False
        self.model.initialize_weights()

    def read(self, name: str, target: str) -> None:
        self._assign(target, self._tensor(name, target, self._device))

    def convert(self, names: list[str], target: str) -> None:
        for name, tensor in self.converted(names, target, self._device).items():
            self._assign(name, tensor)

    def converted(self, names: list[str], target: str, device: Any) -> dict[str, torch.Tensor]:
        """Return what Transformers makes of some tensors, by target."""
        tensors = {name: self._tensor(name, target, device) for name in names}
        try:
            made = self.naming.convert(tensors)
        except torch.OutOfMemoryError:
            raise
        except (RuntimeError, ValueError, LookupError) as error:
            where = f"{some(names)} of {self._files.model}"
            raise FileError(f"{where} cannot be made into {target}: {error}") from error
        return {name: tensor for name, tensor in made.items() if name in self.naming.wanted}

    def fuse_experts(self, path: str, found: StoredExperts) -> None:
        """Read floats whose gate and up are apart."""
        module = self.model.get_submodule(path)
        axis = 1 if module.is_concatenated else 2
        for part, end in [("weight", ""), ("bias", "_bias")][: 1 + module.has_bias]:
            for name, roles in (("gate_up_proj", ("gate", "up")), ("down_proj", ("down",))):
                read = (found.matrices[role].parts.read(part, self._device) for role in roles)
                tensor = torch.stack([*read], axis).flatten(1, 2) if roles[1:] else next(read)
                is_transposed = module.is_transposed and not end
                self._assign(f"{path}.{name}{end}", tensor.mT if is_transposed else tensor)

    def replace_experts(self, path: str, found: StoredExperts, make: Any) -> None:
        self.model.set_submodule(path, make(found.read(self._device), self._dtype))

    def replace_layers(
        self, found: Stored, makers: dict[str, replacing.Maker | None], biases: dict[str, str]
    ) -> None:
        """Give one weight to each target of `makers`, and the tensor that `biases` names."""
        weight, floats = found.read(self._device), self.checkpoint._tensors.floats
        for target, make in makers.items():
            if make is None:
                dtype = "f16" if self._dtype == torch.float16 else "bf16"
                self._assign(target, unpacking.decode(weight, dtype))
                continue
            bias = floats(biases[target], self._device) if target in biases else None
            module = make(self.owner(target), weight, bias, self._dtype)
            self.model.set_submodule(target.rpartition(".")[0], module)

    def tie(self) -> None:
        """Share the weights that the config ties, unless the file gives each its own values."""
        kept, ties = self.model.all_tied_weights_keys, [*self.model.all_tied_weights_keys.items()]
        # The file may have any one of several, and the others get it through their source.
        for pair in sorted(ties, key=lambda pair: getattr(self._held(pair[0]), "is_meta", False)):
            own, other = map(self._held, pair)
            if own is None or other is None or not _may_share(own, other):
                del kept[pair[0]]
                continue
            for name in pair:
                setattr(self.owner(name), name.rpartition(".")[2], own if other.is_meta else other)
        for module in self.model.modules() if len(kept) < len(ties) else ():
            if isinstance(module, PreTrainedModel):
                module._tied_weights_keys = {}

    def _held(self, target: str) -> Any:
        own = getattr(self.owner(target), target.rpartition(".")[2])
        return own if isinstance(own, torch.Tensor) else None

    def _tensor(self, name: str, target: str, device: Any) -> torch.Tensor:
        entry = self._files.entry(name)
        tensor = transfer.read([entry], entry.shape, DTYPES[entry.dtype], device)
        return tensor.to(self.naming.dtype(target))

    def _assign(self, target: str, tensor: torch.Tensor) -> None:
        module, name = self.owner(target), target.rpartition(".")[2]
        tensor = tensor.to(self.naming.dtype(target)).contiguous()
        if (old := module._parameters.get(name)) is not None:
            tensor = torch.nn.Parameter(tensor, old.requires_grad)
        tensor._is_hf_initialized = True
        setattr(module, name, tensor)


def _may_share(own: torch.Tensor, other: torch.Tensor) -> bool:
    return bool(own.is_meta or other.is_meta or torch.equal(own, other))


def some(names: Sequence[str]) -> str:
    """List the first few of some names."""
    return ", ".join(names[:3]) + f" and {len(names) - 3} more" * (len(names) > 3)
