# enums.py: written by `mirgen build`. Do not edit.
"""The enums of the specs. Wherever one is taken, its string value will do."""

import enum


class Sign(enum.StrEnum):
    plus = "plus"
    minus = "minus"
