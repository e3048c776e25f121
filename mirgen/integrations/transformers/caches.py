"""Copies keys and values between Transformers' cache and our pages."""

from typing import Any

import numpy as np
import torch

from mirgen.integrations.transformers.calls import Call
from mirgen.models.cache import Sequence
from mirgen.models.decoder import PAGE


def take(call: Call, sequences: list[Sequence], layers: list[Any]) -> None:
    """Fill the sequences' pages with the call's past. What a window has dropped is zeros."""
    rows, columns, pages, slots = _places(call, sequences, 0, call.past)
    for ours, theirs in zip(layers, call.cache.layers, strict=True):
        both = torch.stack([theirs.keys, theirs.values]).detach()
        both = torch.nn.functional.pad(both, (0, 0, call.past - both.shape[3], 0))
        ours[:, pages, :, slots] = both[:, rows, :, columns]
    for sequence, padding in zip(sequences, call.padding, strict=True):
        sequence.cached = max(call.past - padding, 0)


def give(call: Call, sequences: list[Sequence], layers: list[Any], length: int) -> None:
    """Bring the call's cache to a length. Its padding gets zeros."""
    rows, columns, pages, slots = _places(call, sequences, call.past, length)
    for number, ours in enumerate(layers):
        _, _, heads, _, width = ours.shape
        both = ours.new_zeros((2, len(sequences), heads, length - call.past, width))
        both[:, rows, :, columns] = ours[:, pages, :, slots]
        call.cache.update(both[0], both[1], number)


def _places(call: Call, sequences: list[Sequence], start: int, end: int) -> Any:
    """Return the row, column from `start`, page and slot of each token that is not padding."""
    found: list[Any] = []
    for row, (sequence, padding) in enumerate(zip(sequences, call.padding, strict=True)):
        columns = np.arange(max(start, padding), end)
        pages, slots = np.divmod(columns - padding, PAGE)
        found.append([np.full_like(columns, row), columns - start, sequence.pages[pages], slots])
    return torch.from_numpy(np.concatenate(found, 1)).to(call.ids.device)
