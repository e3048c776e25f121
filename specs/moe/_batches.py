"""How the slots of a batch of tokens, one for each expert that each selects, are shared out."""

from mirgen.dsl import In, u32

MAX_GROUPED = 4096
MAX_FOUND = 128


def batch_count(slots: int, experts: int, batch_slots: int) -> int:
    """The most batches that the slots can need."""
    used = min(experts, slots)
    return used + (slots - used) // batch_slots


def schedule_words(slots: int, experts: int, batch_slots: int) -> int:
    return 4 * batch_count(slots, experts, batch_slots) + slots


def ids(slots: int, id_words: int) -> In:
    """Ids of 32 or 64 bits, signed or not, as words."""
    return In(u32, slots * id_words, any_shape=True)
