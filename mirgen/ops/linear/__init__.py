"""A linear layer, on the tile loop that experts share."""
