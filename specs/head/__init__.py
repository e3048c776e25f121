"""The output head, its top k and its sampler."""
