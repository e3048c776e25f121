"""Translates NVRTC's PTX to C, for kernels that the host's compiler cannot take as they are."""
