"""From generated CUDA text to machine code: NVRTC, its headers and the compile cache."""
