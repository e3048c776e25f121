"""Every geometry has tiles that fit."""

import itertools

from mirgen.ops.linear.tiles import _MEDIUM_TILES
from mirgen_kernels._medium_linear import MediumLinear
from mirgen_kernels._tiled_experts import TiledExperts
from mirgen_kernels._tiled_linear import TiledLinear

NAMES = "weight_format", "weight_bits", "record_columns", "record_bytes"
FORMATS = [
    ("row_major", 16, 64, 0),
    ("column_major", 16, 64, 0),
    ("packed", 8, 64, 512),
    ("mxfp4", 4, 64, 32),
    ("nvfp4", 4, 64, 64),
    ("fp8", 8, 16, 64),
    ("integers", 4, 16, 128),
    ("integers", 8, 16, 128),
    ("integers", 8, 32, 96),
    ("integers", 4, 128, 32),
]


def test_the_default_tiles_fit_every_card():
    sizes = (40, 24), (768, 2048), (2880, 5760), (14336, 4096), (4096, 28672)
    buckets = 1, 8, 16, 32, 64, 128, 512, 4096
    for form, (columns, rows), bucket, pairing in itertools.product(
        FORMATS, sizes, buckets, ("none", "separate")
    ):
        fields = dict(zip(NAMES, form, strict=True), pairing=pairing, token_bucket=bucket)
        fields |= {"input_features": columns, "output_features": rows}
        experts = {"expert_count": 32, "selected_count": 4, "in_order": form[1] == 16}
        for family in (TiledLinear(**fields), TiledExperts(**fields, **experts)):
            assert family._shared_bytes <= 99 * 1024 and family._threads >= family._tile_rows


def test_every_medium_tile_fits_hopper():
    for form, (rows, tokens) in itertools.product(FORMATS, _MEDIUM_TILES):
        if form[0] != "column_major":
            fields = dict(zip(NAMES, form, strict=True), tile_rows=rows, tile_tokens=tokens)
            family = MediumLinear(**fields, input_features=64, output_features=8, token_bucket=64)
            assert family._shared_bytes <= 227 * 1024 and family._stage_count >= 2
