"""The KV cache: its arrays, which grow on demand, and the pages that each sequence has in them."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from mirgen.arithmetic import ceil_div
from mirgen.models import card
from mirgen.models.decoder import PAGE
from mirgen.runtime.device.place import Place

# Each new size costs a trace of the whole model, so the first one serves most uses.
_FIRST_PAGES = 512
# Growth that is not needed yet leaves this much for a prompt's intermediates.
_SPARE_BYTES = 2**31
_MOST_KEPT = 128


class Sequence:
    """Some tokens, and where their keys and values are.

    Attributes:
        ids: The prompt, and then the new tokens.
        cached: How many of the first ids are in the cache.
        reused: How many of them were there from an earlier sequence.
        in_use: Once this is False, the cache may hand its pages on. Any thread may clear it.
    """

    def __init__(self, ids: Iterable[int]) -> None:
        self.ids = list(ids)
        self.prompt_length = len(self.ids)
        self.cached = self.reused = 0
        self.pages = np.empty(0, np.int32)
        self.in_use = True

    def append(self, token: int) -> None:
        """Add the token that was drawn after all the others had been through the model."""
        self.cached = len(self.ids)
        self.ids.append(token)


class Cache:
    """A page is free if no sequence has it, so an interrupted call cannot lose any.

    Args:
        moving: Called before the arrays are replaced.

    Attributes:
        layers: For each layer, [2, pages, kv_heads, PAGE, head_dim]. Growth makes new arrays.
    """

    def __init__(
        self, decoder: Any, place: Place, context: int, moving: Callable[[], None]
    ) -> None:
        self._place, self._dtype, self._moving = place, decoder.dtype, moving
        self._page_shape = decoder.kv_heads, PAGE, decoder.head_dim
        self._half_page_bytes = 2 * int(np.prod(self._page_shape))
        self._context_pages = ceil_div(context, PAGE)
        self._sequences: list[Sequence] = []
        self.layers: list[Any] = [None] * decoder.layers
        self.pages = 0

    def reuse(self, sequence: Sequence) -> None:
        """Give a new sequence the pages of the finished one that it continues, if there is one."""
        kept = [each for each in self._sequences if not each.in_use]
        if (earlier := next((each for each in kept if _is_repeat(sequence, each)), None)) is None:
            shared = {each: _shared(sequence, each) for each in kept}
            # Another chat with the same system prompt should keep its pages.
            related = [each for each in kept if 2 * shared[each] >= each.prompt_length]
            if (earlier := max(related, key=shared.__getitem__, default=None)) is None:
                return
            count = shared[earlier]
        else:
            # The same launches then run as before, so a repeated call has the same bits.
            count = min(earlier.reused, earlier.cached)
        self._sequences.remove(earlier)
        sequence.pages, sequence.cached, sequence.reused = earlier.pages, count, count
        self._sequences.append(sequence)

    def drop(self, sequence: Sequence) -> None:
        """Take a sequence's pages back now."""
        self._sequences = [each for each in self._sequences if each is not sequence]
        sequence.pages, sequence.cached = np.empty(0, np.int32), 0

    def require(self, tokens: int) -> None:
        """Refuse a length for which the device has no room, even with no other sequence."""
        if (pages := ceil_div(tokens, PAGE)) > self.pages:
            what = f"a KV cache of {pages * PAGE:,} tokens"
            card.require(self._place, what, self._growth_bytes(pages))

    def foresee(self, lengths: list[int]) -> None:
        """Grow in one go for more sequences of these lengths, as far as memory allows."""
        busy = [len(each.pages) for each in self._sequences if each.in_use]
        wanted = sum(busy) + sum(ceil_div(length, PAGE) for length in lengths)
        if wanted > self.pages:
            self._grow(max(self.pages, 1), wanted, len(busy) + len(lengths))

    def allot(self, sequence: Sequence, tokens: int) -> None:
        """Give a sequence pages for so many tokens: free ones, then those of finished sequences."""
        if sequence not in self._sequences:
            self._sequences.append(sequence)
        if (missing := ceil_div(tokens, PAGE) - len(sequence.pages)) <= 0:
            return
        needed = missing + sum(len(each.pages) for each in self._sequences)
        kept = [each for each in self._sequences if not each.in_use and each is not sequence]
        while kept and (needed > self.pages or len(kept) > _MOST_KEPT):
            needed -= len(kept[0].pages)
            self.drop(kept.pop(0))
        if needed > self.pages:
            self._grow(needed, needed, len(self._sequences))
        free = np.ones(self.pages, bool)
        for each in self._sequences:
            free[each.pages] = False
        added = np.flatnonzero(free)[:missing].astype(np.int32)
        sequence.pages = np.concatenate([sequence.pages, added])

    def _growth_bytes(self, pages: int) -> int:
        """One layer at a time is there twice."""
        return 2 * self._half_page_bytes * (len(self.layers) * (pages - self.pages) + self.pages)

    def _grow(self, least: int, wanted: int, sequences: int) -> None:
        self.require(least * PAGE)
        free = card.free_bytes(self._place)
        ample = min(max(2 * self.pages, _FIRST_PAGES), sequences * self._context_pages)
        spare = free - min(_SPARE_BYTES, free // 2) - self._growth_bytes(self.pages)
        affordable = self.pages + spare // (2 * self._half_page_bytes * len(self.layers))
        if (pages := max(least, min(max(wanted, ample), affordable))) <= self.pages:
            return
        self._moving()
        with card.memory_errors(f"a KV cache of {pages * PAGE:,} tokens"):
            for index in range(len(self.layers)):
                self.layers[index] = self._enlarged(self.layers[index], pages)
        if self.pages:
            card.trim(self._place)
        self.pages = pages

    def _enlarged(self, old: Any, pages: int) -> Any:
        """After a growth that was cut short, `old` has more pages than are in use."""
        place, size = self._place, self._half_page_bytes
        new = place.empty((2, pages, *self._page_shape), self._dtype)
        for half in range(2 if self.pages else 0):
            target = place.library.address(new) + half * pages * size
            source = place.library.address(old) + half * old.shape[1] * size
            place.backend.move(target, source, self.pages * size, place.stream)
        return new


def _is_repeat(new: Sequence, old: Sequence) -> bool:
    return old.prompt_length == len(new.ids) and old.ids[: old.prompt_length] == new.ids


def _shared(new: Sequence, old: Sequence) -> int:
    """Count the first ids that both have. The new one's last must go through the model again."""
    most = min(old.cached, len(new.ids) - 1)
    pairs = zip(range(most), new.ids, old.ids, strict=False)
    return next((index for index, one, other in pairs if one != other), most)
