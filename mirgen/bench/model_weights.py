"""Published models' sizes, with random weights that are made on the device.

Each branch adds little to the residual stream, so a token's state stays its own through any depth.
Tokens then spread over the experts, and over the head's rows, as they do in a trained model.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

import attrs
import numpy as np

from mirgen.bench.harness import ZERO_SHARE
from mirgen.models.architecture import Architecture, Role
from mirgen.models.architectures import describe
from mirgen.models.assembly import assemble
from mirgen.models.model import Model
from mirgen.models.packing import Packer
from mirgen.ops import Integers, Linear, Moe, Mxfp4
from mirgen.ops.references import Array
from mirgen.runtime.device.libraries import numpy_dtype
from mirgen.runtime.device.place import Place

GROUP = 128

# An array repeats a run of random values. Its length is 16 times a prime, so no rows are equal.
_MATRICES = {"gate_up", "gate", "up", "down"}
_PERIOD = 16 * 262139
_LOGIT_SPREAD = 2.0
_BIAS_SHARE = 0.05
# The root mean square of all E2M1 codes, and of the integers from -7 to 7.
_E2M1_SIZE, _INT4_SIZE = 2.93, 4.32


class Published(NamedTuple):
    """The settings of a `config.json`, and the format of the weights."""

    config: Mapping[str, Any]
    weights: Literal["bf16", "mxfp4", "4 bits"] = "bf16"

    def architecture(self) -> Architecture:
        return describe(self.config)

    def with_layers(self, count: int) -> "Published":
        return self._replace(config={**self.config, "num_hidden_layers": count})


_GPT_OSS = {
    "model_type": "gpt_oss",
    "vocab_size": 201088,
    "hidden_size": 2880,
    "intermediate_size": 2880,
    "num_hidden_layers": 24,
    "num_attention_heads": 64,
    "num_key_value_heads": 8,
    "head_dim": 64,
    "sliding_window": 128,
    "num_local_experts": 32,
    "num_experts_per_tok": 4,
    "max_position_embeddings": 131072,
}
_QWEN3 = {
    "model_type": "qwen3",
    "vocab_size": 151936,
    "hidden_size": 4096,
    "intermediate_size": 12288,
    "num_hidden_layers": 36,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "rope_theta": 1e6,
    "max_position_embeddings": 40960,
}
_QWEN3_MOE = _QWEN3 | {
    "model_type": "qwen3_moe",
    "hidden_size": 2048,
    "intermediate_size": 6144,
    "moe_intermediate_size": 768,
    "num_hidden_layers": 48,
    "num_key_value_heads": 4,
    "num_experts": 128,
    "num_experts_per_tok": 8,
    "norm_topk_prob": True,
}
_LLAMA = {
    "model_type": "llama",
    "vocab_size": 128256,
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 64,
    "rms_norm_eps": 1e-5,
    "rope_theta": 5e5,
    "rope_scaling": {
        "rope_type": "llama3",
        "factor": 32.0,
        "low_freq_factor": 1.0,
        "high_freq_factor": 4.0,
        "original_max_position_embeddings": 8192,
    },
    "tie_word_embeddings": True,
    "max_position_embeddings": 131072,
}
MODELS = {
    "GPT-OSS-20B": Published(_GPT_OSS, "mxfp4"),
    "Qwen3-30B-A3B": Published(_QWEN3_MOE),
    "Qwen3-30B-A3B-4bit": Published(_QWEN3_MOE, "4 bits"),
    "Qwen3-8B": Published(_QWEN3),
    "Qwen3-8B-4bit": Published(_QWEN3, "4 bits"),
    "Llama-3.2-1B": Published(_LLAMA),
    "GPT-OSS-120B": Published(
        _GPT_OSS | {"num_hidden_layers": 36, "num_local_experts": 128}, "mxfp4"
    ),
}


def random_model(published: Published, place: Place, pack: bool | None = None) -> Model:
    """Return a model with no end tokens. MXFP4 is for the experts only, as GPT-OSS has it."""
    architecture = published.architecture()
    source = _RandomWeights(
        architecture, published.weights, place, packer := Packer(architecture, pack)
    )
    return Model(attrs.evolve(assemble(architecture, source), packing=packer.report))


class _RandomWeights:
    dtype: Literal["bf16"] = "bf16"

    def __init__(
        self, architecture: Architecture, weights: str, place: Place, packer: Packer
    ) -> None:
        self._packer = packer
        self._architecture, self._weights, self._place = architecture, weights, place
        self._random = np.random.default_rng(0)
        self._normal = self._random.standard_normal(_PERIOD, np.float32)
        self._normal[self._random.random(_PERIOD) < ZERO_SHARE] = 0
        self._runs: dict[object, Any] = {}
        self._embedding: Any = None
        self._stream_size = _LOGIT_SPREAD / math.sqrt(architecture.hidden)
        self._branch_size = self._stream_size / math.sqrt(len(architecture.blocks))

    def array(self, role: Role) -> Any:
        if role.kind == "embedding":
            self._embedding = self._floats(role.shape, self._stream_size)
            return self._embedding
        if role.name == "sinks":
            return self._floats(role.shape, 1.0)
        # With these signs, a head that is tied does not just pick the token that came in.
        signed = role.name == "final_norm"
        return self._filled(
            role.shape, "bf16", signed, lambda n: np.copysign(1, n) if signed else 1 + n / 10
        )

    def head(self, role: Role) -> Any:
        tied = self._architecture.tied
        return self._embedding if tied else self._floats(role.shape, self._stream_size)

    def linear(self, role: Role) -> Linear[Any]:
        size = self._branch_size if role.name in ("output", "down") else 1.0
        is_quantized = self._weights == "4 bits" and role.name != "router"
        weight = self._matrix(role.shape, size, self._weights if is_quantized else "bf16")
        return Linear(self._packed(role, weight), self._bias(role, role.shape[:-1], size))

    def experts(self, role: Role, activation: Any) -> Moe[Any]:
        experts, hidden, inner = role.shape
        given = {
            "down": self._matrix(role.shape, self._branch_size, self._weights),
            "down_bias": self._bias(role, (experts, hidden), self._branch_size),
        }
        if self._architecture.kind == "gpt_oss":
            given["gate_up"] = self._matrix((experts, 2 * inner, hidden), 1.0, self._weights)
            given["gate_up_bias"] = self._bias(role, (experts, 2 * inner), 1.0)
            given["layout"] = "fused_interleaved"
        else:
            for name in ("gate", "up"):
                given[name] = self._matrix((experts, inner, hidden), 1.0, self._weights)
        given |= {name: self._packed(role, given[name]) for name in {*given} & _MATRICES}
        return Moe(**given, activation=activation)

    def _packed(self, role: Role, weight: Any) -> Any:
        is_wanted = self._packer.wants(role) and not isinstance(weight, Mxfp4 | Integers)
        return self._packer.pack(role, weight) if is_wanted else weight

    def _bias(self, role: Role, shape: tuple[int, ...], size: float) -> Any:
        return self._floats(shape, _BIAS_SHARE * size) if role.has_bias else None

    def _matrix(self, shape: tuple[int, ...], size: float, weights: str) -> Any:
        """Its products with inputs of size 1 have the given size."""
        *rows, columns = shape
        size /= math.sqrt(columns)
        if weights == "bf16":
            return self._floats(shape, size)
        if weights == "mxfp4":
            power = 127 + math.log2(size / _E2M1_SIZE)
            scales = self._filled(
                (*rows, columns // 32), "u8", power, lambda n: np.rint(power + n / 4)
            )
            return Mxfp4(self._codes((*rows, columns // 2), 0), scales)
        scales = self._filled(
            (*rows, columns // GROUP), "bf16", (size,), lambda n: size / _INT4_SIZE * (1 + n / 10)
        )
        # The code 0 has no opposite, and weights whose mean is not 0 would pull all tokens one way.
        return Integers(self._codes((*rows, columns // 2), 1), scales, bits=4, group_size=GROUP)

    def _codes(self, shape: tuple[int, ...], least: int) -> Any:
        def pairs(_: Array) -> Array:
            low, high = self._random.integers(least, 16, (2, _PERIOD), np.uint8)
            return np.asarray(low | high << 4)

        return self._filled(shape, "u8", "codes", pairs)

    def _floats(self, shape: tuple[int, ...], size: float) -> Any:
        return self._filled(shape, "bf16", ("normal", size), lambda normal: normal * size)

    def _filled(
        self, shape: tuple[int, ...], dtype: str, key: object, values: Callable[[Array], Any]
    ) -> Any:
        """Copy a run, which `values` makes of normal numbers once for each key, from any point."""
        place, itemsize = self._place, numpy_dtype(dtype).itemsize
        if key not in self._runs:
            self._runs[key] = place.empty((2 * _PERIOD,), dtype)
            run = values(self._normal).astype(numpy_dtype(dtype))
            place.upload(self._runs[key], np.tile(run, 2))
        array, first = place.empty(shape, dtype), 16 * int(self._random.integers(_PERIOD // 16))
        start, total = place.library.address(array), int(array.nbytes)
        done = min(total, _PERIOD * itemsize)
        source = place.library.address(self._runs[key]) + first * itemsize
        place.backend.move(start, source, done, place.stream)
        while done < total:
            place.backend.move(start + done, start, min(done, total - done), place.stream)
            done *= 2
        return array
