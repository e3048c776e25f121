"""Programs: plain Python that is traced once into launches, which later calls repeat."""
