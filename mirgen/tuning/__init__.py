"""`mirgen tune`: times the candidates of kernels, and the executions of heads."""
