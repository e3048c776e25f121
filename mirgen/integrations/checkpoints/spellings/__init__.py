"""One reader for each way in which checkpoints spell a quantized weight.

A layer's tensors say whether it is quantized, so no list of skipped layers is read.
"""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

from mirgen.errors import FileError
from mirgen.integrations.checkpoints.config import Config
from mirgen.integrations.checkpoints.files import ModelFiles
from mirgen.integrations.checkpoints.sources import OutOfReach
from mirgen.integrations.checkpoints.spellings.compressed import compressed_tensors
from mirgen.integrations.checkpoints.spellings.floats import fp8, mxfp4
from mirgen.integrations.checkpoints.spellings.mlx import mlx
from mirgen.integrations.checkpoints.spellings.modelopt import modelopt
from mirgen.integrations.checkpoints.spellings.scheme import Scheme, Settings
from mirgen.integrations.checkpoints.spellings.transposed import awq, gptq

_METHODS: dict[str, Callable[[Settings, str], Scheme | None]] = {
    "mxfp4": mxfp4,
    "fp8": fp8,
    "compressed-tensors": compressed_tensors,
    "awq": awq,
    "gptq": gptq,
    "modelopt": modelopt,
}
_MODELOPT = "hf_quant_config.json"


class Spelling:
    """What a model's files say of its quantization. They are read when a layer needs them."""

    def __init__(self, files: ModelFiles, config: Config) -> None:
        self._files, self.config = files, config

    @functools.cached_property
    def _settings(self) -> Settings | None:
        stated, name = self.config.quantization, self.config.name
        if stated and not isinstance(stated, dict):
            raise FileError(f"the quantization in {name} must be an object, got {stated!r}")
        stated = stated or {}
        if stated and stated.get("quant_method") != "modelopt" and "quant_algo" not in stated:
            return Settings(stated, name)
        # ModelOpt says some or all of it in a file of its own.
        beside: dict[str, Any] = {}
        with contextlib.suppress(OutOfReach):
            beside = self._files.document(_MODELOPT)
        if beside:
            name = f"{name} or its {_MODELOPT}"
            stated = (Settings(beside, name).inner("quantization").values or beside) | stated
        return Settings({"quant_method": "modelopt"} | stated, name) if stated else None

    @functools.cached_property
    def method(self) -> Callable[[Settings, str], Scheme | None] | None:
        """The reader of the model's method, if it is quantized. An unknown one is refused."""
        if (settings := self._settings) is None:
            return None
        if settings.get("quant_method") is None:  # MLX alone names none.
            return mlx
        return _METHODS[settings.choice("quant_method", _METHODS)]

    def check_method(self) -> None:
        """Refuse an unknown method at once, whichever layers it is used for."""
        _ = self.method

    def scheme(self, layer: str) -> Scheme | None:
        """Return how a layer is stored if it is quantized, or None if nothing says."""
        try:
            return self.method(self._settings, layer) if self.method and self._settings else None
        except FileError as error:
            raise FileError(f"{layer} cannot be read: {error}") from None
