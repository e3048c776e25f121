"""`mirgen tune`: times the candidates of kernels, and keeps the fastest right ones."""
