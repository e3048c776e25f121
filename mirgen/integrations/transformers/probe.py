"""One forward pass on random tokens, to see what a model does with its head."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

# Enough positions to show which hidden dimensions are large.
CALIBRATION_SHAPE = (8, 32)

_REORDERS = "the model changes the order of its logits after the head"


def probe(model: Any, shape: tuple[int, int]) -> torch.Tensor | str:
    """Return the head's input, or a reason unless the logits keep the order of its output.

    Scaling and softcapping keep it. A mask, a slice or a bias after the head does not.
    """
    head = model.get_output_embeddings()
    random, seen = torch.Generator().manual_seed(0), []
    rows = len(head.weight)
    # The second position is mostly -inf, as on the top-k path.
    planted = torch.full((2, rows), -torch.inf)
    planted[0] = torch.linspace(-8, 8, rows)[torch.randperm(rows, generator=random, device="cpu")]
    planted[1, ::97] = planted[0, ::97]
    planted = planted.to(head.weight)

    def plant(_: object, inputs: tuple[torch.Tensor, ...], output: torch.Tensor) -> torch.Tensor:
        seen.append(inputs[0])
        output[0, -2:] = planted
        return output

    try:
        # The embedding may be inside a module of the user's.
        table = model.get_input_embeddings()
        words = getattr(table, "num_embeddings", rows)
        device = (*table.parameters(), *table.buffers())[0].device
        ids = torch.randint(words, shape, generator=random, device="cpu").to(device)
        with head.register_forward_hook(plant), _leaving_no_trace(model):
            logits = model(input_ids=ids, use_cache=False, return_dict=True).logits
    except Exception as error:
        cause = str(error).partition("\n")[0]
        return f"a forward pass on random tokens raised {type(error).__name__}: {cause}"
    if len(seen) != 1:
        return f"a forward pass calls it {len(seen)} times"
    if logits.shape != (*shape, rows):
        return _REORDERS
    before, order = planted.float().sort()
    after = logits[0, -2:].float().to(order.device).gather(1, order)
    tied = before[:, 1:] == before[:, :-1]
    kept = torch.where(tied, after[:, 1:] == after[:, :-1], after[:, 1:] >= after[:, :-1])
    return seen[0] if kept.all() else _REORDERS


@contextlib.contextmanager
def _leaving_no_trace(model: Any) -> Iterator[None]:
    """Draw nothing for dropout, update no statistics, and compile nothing for this shape."""
    training = [module for module in model.modules() if module.training]
    try:
        for module in training:
            module.training = False
        with torch.no_grad(), torch.compiler.set_stance("force_eager"):
            yield
    finally:
        for module in training:
            module.training = True
