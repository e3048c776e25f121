"""NVIDIA's ModelOpt."""

import fnmatch

from mirgen.errors import FileError
from mirgen.integrations.checkpoints.spellings.floats import PackedNvfp4, ScaledFp8
from mirgen.integrations.checkpoints.spellings.scheme import Scheme, Settings

_NVFP4 = PackedNvfp4("weight", "weight_scale_2", divide=False)
_SCHEMES = {
    "NVFP4": _NVFP4,
    "W4A16_NVFP4": _NVFP4,
    "FP8": ScaledFp8("weight_scale", (None, None)),
    "FP8_PER_CHANNEL_PER_TOKEN": ScaledFp8("weight_scale", (1, None)),
}


def modelopt(settings: Settings, layer: str) -> Scheme:
    if settings.choice("quant_algo", (*_SCHEMES, "MIXED_PRECISION")) == "MIXED_PRECISION":
        settings = _own(settings.inner("quantized_layers"), layer)
    scheme = _SCHEMES[settings.choice("quant_algo", _SCHEMES)]
    if scheme is _NVFP4:
        settings.choice("group_size", [16], 16)
    return scheme


def _own(layers: Settings, layer: str) -> Settings:
    """An entry may name a module around the layer, such as all its experts, or have wildcards."""
    name = layer
    while name:
        if name in layers.values:
            return layers.inner(name)
        name = name.rpartition(".")[0]
    for pattern in layers.values:
        if fnmatch.fnmatchcase(layer, pattern):
            return layers.inner(pattern)
    raise FileError(f"quantized_layers in {layers.file} does not say how {layer} is quantized")
