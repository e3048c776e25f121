"""The specs of the kernels that ship with mirgen."""
