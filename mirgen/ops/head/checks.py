"""The checks of a head's weight and settings."""

import math
from typing import Any

from mirgen import expect, program
from mirgen.errors import ArgumentError
from mirgen.runtime.call import scalars
from mirgen.runtime.device.place import Place, place_of
from mirgen_kernels._sampler import Sampler
from mirgen_kernels._shortlist import Shortlist

MAX_K = Shortlist(input_features=1, output_features=2**30).max_k


def check_weight(
    owner: str, weight: Any, bias: Any, states: Any = None, name: str = "calibration"
) -> tuple[int, int, Place]:
    """Check a weight, its bias and some hidden states. Return its columns, rows and place."""

    def check(weight: Any, bias: Any, states: Any) -> tuple[int, int]:
        axes = dict.fromkeys(("output_features", "input_features"))
        rows, columns = expect("weight", weight, "bf16", axes, align=16).shape
        if bias is not None:
            expect("bias", bias, "bf16", {"output_features": rows})
        if states is not None:
            expect(name, states, "bf16", {"tokens": None, "input_features": columns}, strided=1)
        return columns, rows

    place = place_of(owner, weight)
    return *program(check, name=owner)(weight, bias, states), place


def positive(owner: str, name: str, value: object) -> float:
    """Return a finite, positive f32, or refuse."""
    number: float = scalars.converter(owner, name, "f32")(value)
    if not 0 < number < math.inf:
        raise ArgumentError(f"{owner}: {name} must be finite and positive, got {value!r}")
    return number


def sampler_for(owner: str, logit_scale: object, softcap: object) -> Sampler:
    """Return the sampler with these settings, or refuse them."""
    return Sampler(
        logit_scale=positive(owner, "logit_scale", logit_scale),
        softcap=0 if softcap is None else positive(owner, "softcap", softcap),
    )
