"""Where kernels run: arrays and their libraries, streams, graphs and launches."""
