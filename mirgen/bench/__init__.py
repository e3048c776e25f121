"""The benchmarks behind `mirgen bench`. Each checks a result before it times it."""
