"""Reads CUDA C++ with no compiler: its tokens, its declarations, and what a kernel uses."""
