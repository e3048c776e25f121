"""The output head as an `nn.Linear`."""

import contextlib
import math
import os
import weakref
from collections.abc import Callable, Iterator
from typing import Any, Self

import torch

from mirgen.errors import ArgumentError
from mirgen.integrations.checkpoints import Checkpoint
from mirgen.integrations.torch import prepared
from mirgen.integrations.torch.narrowing import NARROWING
from mirgen.integrations.torch.sampling import Sampling
from mirgen.integrations.torch.tensors import broadcast_mask, check_features, check_k
from mirgen.integrations.torch.watching import Writes
from mirgen.ops import Execution, HeadPlan, Policy
from mirgen.ops.head.bounded import Bounded
from mirgen.ops.head.checks import MAX_K, positive
from mirgen.ops.head.execution import ExecutionName
from mirgen.ops.head.planner import check_policy
from mirgen.runtime.call import scalars


class Head(torch.nn.Linear):
    """An `nn.Linear` with a fast `top_k` and `sample`, which need a bf16 weight.

    Calling it is still PyTorch's own product, with its gradient. The keywords are those of
    `mirgen.ops.OutputHead`.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = False,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = torch.bfloat16,
        *,
        execution: Execution | ExecutionName | None = None,
        policy: Policy | None = None,
        calibration: torch.Tensor | None = None,
        sigmas: float = 6.0,
        seed: int = 0,
        logit_scale: float = 1.0,
        softcap: float | None = None,
    ) -> None:
        super().__init__(in_features, out_features, bias, device, dtype)
        if execution is not None:
            scalars.choose("Head", "execution", execution, Execution)
        check_policy("Head", policy)
        sigmas, seed = (
            positive("Head", "sigmas", sigmas),
            scalars.converter("Head", "seed", "u64")(seed),
        )
        if calibration is not None:
            check_features("Head", "calibration", calibration, in_features)
            calibration = calibration.detach().bfloat16()
        options = {"execution": execution, "policy": policy, "calibration": calibration}
        self._prepared = prepared.Prepared(options | {"sigmas": sigmas, "seed": seed})
        self._sampling = Sampling(logit_scale, softcap)
        self._settle()

    @classmethod
    def from_linear(cls, linear: torch.nn.Linear, **options: Any) -> Self:
        """Return a head that shares a layer's parameters, so a tied embedding stays tied."""
        if not isinstance(linear, torch.nn.Linear):
            kind = type(linear).__name__
            raise ArgumentError(f"Head.from_linear: linear must be an nn.Linear, got {kind}")
        head = cls._around(linear.weight, linear.bias, options)
        head.train(linear.training)
        # Transformers draws new weights for a layer that lacks this mark.
        if getattr(linear, "_is_hf_initialized", False):
            head._is_hf_initialized = True
        return head

    @classmethod
    def _convert(cls, linear: torch.nn.Linear, options: dict[str, Any]) -> None:
        """Make the layer itself a head, so that its hooks and every reference to it hold."""
        ready = cls._around(linear.weight, linear.bias, options)
        vars(linear).setdefault("_sampling", ready._sampling)
        linear._prepared, linear.__class__ = ready._prepared, cls
        linear._settle()

    @classmethod
    def from_pretrained(
        cls,
        model: str | os.PathLike[str],
        *,
        device: torch.device | str = "cuda",
        revision: str | None = None,
        **options: Any,
    ) -> Self:
        """Read the head of a checkpoint, from a folder or the hub, with its scale and softcap."""
        found = Checkpoint(model, revision=revision)._head_arguments(device, options)
        tensors = found.pop("weight"), found.pop("bias")
        weight, bias = (None if t is None else torch.nn.Parameter(t, False) for t in tensors)
        return cls._around(weight, bias, found)

    @classmethod
    def _around(cls, weight: Any, bias: Any, options: dict[str, Any]) -> Self:
        head = cls(weight.shape[1], weight.shape[0], device="meta", **options)
        head.bias, head.weight = bias, weight
        return head

    @property
    def plan(self) -> HeadPlan:
        """The execution for the present weight and device, and why."""
        return self._prepared.current(self.weight, self.bias).plan

    def refresh(self) -> None:
        """Read the weight, and prepare it again in place if it has changed."""
        self._prepared.current(self.weight, self.bias, verify=True)

    def top_k(
        self, x: torch.Tensor, k: int, *, mask: torch.Tensor | None = None
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Return f32 values and i64 ids of [..., k], as `OutputHead.top_k` does.

        `mask` is bool, and broadcasts to [..., out_features].
        """
        # A tensor made under `inference_mode` has no version, so only its values can tell.
        return self._top_k(x, k, mask, verify=self._untracked)

    def _top_k(self, x: torch.Tensor, k: int, mask: Any, *, verify: bool) -> tuple[Any, Any]:
        rows, columns = self.weight.shape
        check_features("Head", "x", x, columns)
        check_k("Head.top_k", "k", k, min(MAX_K, rows))
        if mask is not None:
            mask = broadcast_mask("Head", mask, x, rows)
        if torch.compiler.is_dynamo_compiling():
            _prepare_while_tracing(self._key)
        values, ids = prepared.top_k(x, self.weight, self.bias, mask, k, self._key, verify)
        return values, ids

    def sample(
        self,
        x: torch.Tensor,
        *,
        temperature: float | torch.Tensor = 1.0,
        top_k: int = 50,
        top_p: float | torch.Tensor = 1.0,
        generator: torch.Tensor | None = None,
        mask: torch.Tensor | None = None,
    ) -> torch.Tensor:
        """Draw i64 ids of [...], as `OutputHead.sample` does. Tensors broadcast to [...]."""
        check_k("Head.sample", "top_k", top_k, MAX_K)
        k = min(top_k, self.weight.shape[0])
        return self._sampling.draw(
            lambda k: self.top_k(x, k, mask=mask), k, temperature, top_p, generator
        )

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if NARROWING.key != self._key or NARROWING.depth:
            return super().forward(input)
        (rows, columns), seen = self.weight.shape, NARROWING.seen
        # Past one pass over the low-bit copy, PyTorch's product is as fast.
        most = Bounded.pass_tokens // (1 if seen is None else 2)
        if input.dtype != torch.bfloat16 or input.numel() > most * columns:
            return super().forward(input)
        x, k = input.reshape(-1, columns), min(NARROWING.k, rows)
        logits = x.new_full((x.shape[0], rows), -math.inf)
        if seen is None:
            values, ids = self._top_k(x, k, None, verify=False)
            logits.scatter_(1, ids, values.bfloat16())
        elif len(input) == len(seen):
            # A penalty keeps the order among seen ids, and among the others, whatever the model
            # does to its logits first. One pass finds the k best of both.
            seen = seen.repeat_interleave(x.shape[0] // len(seen), 0)
            values, ids = self._top_k(x.repeat(2, 1), k, torch.cat([seen, ~seen]), verify=False)
            values, ids = (torch.cat(each.chunk(2), 1) for each in (values, ids))
            logits.scatter_reduce_(1, ids, values.bfloat16(), "amax")
        else:
            return super().forward(input)
        return logits.view(*input.shape[:-1], rows)

    def _narrow(self, k: int, seen: torch.Tensor | None = None) -> None:
        """In this thread, make `forward` give -inf for all but the k largest logits. 0 ends it.

        With `seen`, it keeps the k largest of those ids, and the k largest of the others.
        """
        NARROWING.key, NARROWING.k = self._key if k else "", k
        NARROWING.seen, NARROWING.depth = seen, 0

    @contextlib.contextmanager
    def _narrowed(self, k: int) -> Iterator[None]:
        self._prepared.current(self.weight, self.bias, verify=True)
        self._narrow(k)
        try:
            yield
        finally:
            self._narrow(0)

    def _settle(self) -> None:
        """Watch the weight, and prepare it now if it can be, since a graph's capture cannot."""
        if "_sampling" not in vars(self):
            return
        self._key, weight = self._prepared.key, self.weight
        self._prepared.owner = weakref.ref(self)
        copied = weight is not None and self._prepared.options["execution"] != Execution.bf16
        self._prepared.writes = Writes(weight) if copied else None
        if weight is None:
            self._prepared.clear()
            return
        self._untracked = weight.is_inference()
        together = self.bias is None or (self.bias.device, self.bias.dtype, len(self.bias)) == (
            weight.device,
            weight.dtype,
            len(weight),
        )
        if weight.is_cuda and weight.dtype == torch.bfloat16 and together:
            self._prepared.current(weight, self.bias, verify=True)
        else:
            self._prepared.clear()

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name in ("weight", "bias"):
            self._settle()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._settle()

    def _apply(self, function: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Any:
        super()._apply(function, recurse)
        self._settle()
        return self

    def _load_from_state_dict(self, *arguments: Any, **keywords: Any) -> None:
        super()._load_from_state_dict(*arguments, **keywords)
        self._settle()


@torch.compiler.assume_constant_result
def _prepare_while_tracing(key: str) -> None:
    """This really runs, at trace time. Later, the copy would land in a CUDA graph's own pool."""
    head = prepared.find(key).owner()
    head._prepared.current(head.weight, head.bias)
