"""Linear layers: the weight formats, and the tile loop that experts share."""
