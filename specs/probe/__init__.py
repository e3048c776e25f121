"""What the benchmarks measure a card with."""
