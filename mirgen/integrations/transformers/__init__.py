"""Speeds up Transformers' models. Importing this registers `experts_implementation="mirgen"`."""

import importlib.util

if importlib.util.find_spec("transformers") is None:
    raise ImportError("Transformers is not installed: install mirgen with its `transformers` extra")

from mirgen.integrations.transformers.acceleration import Decision, Report, accelerate
from mirgen.integrations.transformers.loading import load

__all__ = ["Decision", "Report", "accelerate", "load"]
