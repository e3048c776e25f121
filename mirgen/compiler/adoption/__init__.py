"""Takes kernels from a hand-written file: what they need of it, and checks of their signatures."""
