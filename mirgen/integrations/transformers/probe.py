"""One forward pass on random tokens, to see what a model does with its head."""

from typing import Any

import torch

# Enough positions to show which hidden dimensions are large.
CALIBRATION_SHAPE = (8, 32)


def probe(model: Any, shape: tuple[int, int]) -> torch.Tensor | None:
    """Return the head's input, or None unless the logits keep the order of the head's output.

    Scaling and softcapping keep it. A mask, a slice or a bias after the head does not.
    """
    head, table = model.get_output_embeddings(), model.get_input_embeddings().weight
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

    ids = torch.randint(len(table), shape, generator=random, device="cpu").to(table.device)
    with head.register_forward_hook(plant), torch.no_grad():
        logits = model(input_ids=ids, use_cache=False, return_dict=True).logits
    if len(seen) != 1 or logits.shape != (*shape, rows):
        return None
    before, order = planted.float().sort()
    after = logits[0, -2:].float().to(order.device).gather(1, order)
    tied = before[:, 1:] == before[:, :-1]
    kept = torch.where(tied, after[:, 1:] == after[:, :-1], after[:, 1:] >= after[:, :-1])
    return seen[0] if kept.all() else None
