"""One checked call of one kernel, and the bases of generated classes."""
