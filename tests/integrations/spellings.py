"""Writes random weights in each spelling, bit by bit from its definition.

A writer takes a generator and a shape, and returns a layer's parts and the f32 values that they
stand for.
"""

import functools
import json

import ml_dtypes
import numpy as np

from tests.linear.shipped import by_column, e2m1, e4m3, groups, stream

BF16, E4M3, E8M0 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e8m0fnu
NAMES = {"bfloat16": "BF16", "float8_e4m3fn": "F8_E4M3", "float8_e8m0fnu": "F8_E8M0"}


def save(folder, tensors, config):
    """safetensors cannot write FP8 from NumPy."""
    header, end = {}, 0
    for name, array in tensors.items():
        dtype = NAMES.get(array.dtype.name, f"{array.dtype.kind.upper()}{8 * array.itemsize}")
        offsets = [end, end := end + array.nbytes]
        header[name] = {"dtype": dtype, "shape": array.shape, "data_offsets": offsets}
    text = json.dumps(header).encode()
    data = b"".join(array.tobytes() for array in tensors.values())
    (folder / "model.safetensors").write_bytes(len(text).to_bytes(8, "little") + text + data)
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def named(layer, parts):
    return {f"{layer}.{part}": array for part, array in parts.items()}


def beside(layer, parts):
    """The names that parts have when stacked experts are a parameter."""
    return {f"{layer}_{part}".replace("_weight", ""): array for part, array in parts.items()}


def words(codes, bits, dtype="i4"):
    packed = stream(codes, bits)
    padding = [(0, 0)] * (packed.ndim - 1) + [(0, -packed.shape[-1] % 4)]
    return np.ascontiguousarray(np.pad(packed, padding)).view(dtype)


def plain(random, shape, dtype=BF16):
    weight = (random.normal(size=shape) * 0.1).astype(dtype)
    return {"weight": weight}, weight.astype(BF16 if dtype == "f4" else dtype).astype("f4")


def mxfp4(random, shape, mlx=False):
    codes, powers = random.integers(0, 16, shape), random.integers(120, 124, groups(shape, 32))
    values = e2m1(codes) * by_column(2.0 ** (powers - 127), 32, shape[-1])
    blocks = stream(codes, 4).reshape(*powers.shape, 16)
    parts = {"weight": words(codes, 4, "u4")} if mlx else {"blocks": blocks}
    return parts | {"scales": powers.astype("u1")}, values


def fp8(random, shape, name="weight_scale_inv", block=(128, 128), dtype="f4", kept=2):
    codes = (random.integers(0, 127, shape) | random.integers(0, 2, shape) << 7).astype("u1")
    rows, columns = (size or whole for size, whole in zip(block, shape[-2:], strict=True))
    counts = -(-shape[-2] // rows), -(-shape[-1] // columns)
    scales = random.uniform(4e-4, 2e-3, (*shape[:-2], *counts)).astype(dtype)
    spread = by_column(np.repeat(scales, rows, -2)[..., : shape[-2], :], columns, shape[-1])
    scales = scales.reshape((*shape[:-2], *counts[:kept]))
    return {"weight": codes.view(E4M3), name: scales}, e4m3(codes) * spread


def nvfp4(random, shape, modelopt):
    codes, scales = random.integers(0, 16, shape), random.integers(90, 127, groups(shape, 16))
    values = e2m1(codes) * by_column(e4m3(scales), 16, shape[-1])
    parts, codes = {"weight_scale": scales.astype("u1").view(E4M3)}, stream(codes, 4)
    if modelopt:
        whole = np.array(random.uniform(1e-4, 2e-4), "f4")
        parts |= {"weight": codes, "weight_scale_2": whole, "input_scale": np.ones((), "f4")}
        return parts, values * whole
    whole = random.uniform(5000, 9000, 1).astype("f4")
    parts |= {"weight_packed": codes, "weight_global_scale": whole, "input_global_scale": whole}
    return parts, values / whole


def levels(random, shape, bits, group, dtype, shuffled=False, zeros=(0, 0)):
    """Return codes, scales, zeros, each column's group, and the values."""
    codes, index = random.integers(0, 2**bits, shape), np.arange(shape[1]) // (group or shape[1])
    index = (random.permutation(index) if shuffled else index).astype("i4")
    scales = (random.uniform(0.1, 0.3, (shape[0], index.max() + 1)) / 2**bits).astype(dtype)
    points = np.full(scales.shape, 2 ** (bits - 1))
    if zeros[1]:
        points = random.integers(*zeros, scales.shape, endpoint=True)
        points.flat[:2] = zeros[: points.size]
    values = (codes - points[:, index]).astype("f4") * scales.astype("f4")[:, index]
    return codes, scales, points, index, values


def packed(random, shape, bits=4, group=32, symmetric=True, shuffled=False, dtype=BF16):
    span = (0, 0) if symmetric else (0, 2**bits - 1)
    codes, scales, zeros, index, values = levels(random, shape, bits, group, dtype, shuffled, span)
    parts = {"weight_packed": words(codes, bits), "weight_scale": scales}
    parts |= {} if symmetric else {"weight_zero_point": words(zeros.T, bits).T}
    parts |= {"weight_g_idx": index} if shuffled else {}
    return parts | {"weight_shape": np.array(shape)}, values


def packed_whole(random, shape):
    codes, scale = random.integers(0, 256, shape), np.array([1e-3], "f2")
    parts = {"weight_packed": words(codes, 8), "weight_scale": scale}
    parts |= {"weight_zero_point": np.array([-5], "i1"), "weight_shape": np.array(shape)}
    return parts, (codes - 128 + 5).astype("f4") * scale.astype("f4")


def awq(random, shape, group=32):
    codes, scales, zeros, _, values = levels(random, shape, 4, group, "f2", zeros=(0, 15))
    order = np.arange(shape[0]).reshape(-1, 8)[:, [0, 2, 4, 6, 1, 3, 5, 7]].ravel()
    qweight, qzeros = (words(each[order].T, 4) for each in (codes, zeros))
    return {"qweight": qweight, "qzeros": qzeros, "scales": scales.T}, values


def gptq(random, shape, bits=4, group=32, v1=True, sym=False, shuffled=False, indexed=True):
    span = (0, 0) if sym else (int(v1), 2**bits - 1 + v1)
    codes, scales, zeros, index, values = levels(random, shape, bits, group, "f2", shuffled, span)
    parts = {"qweight": words(codes, bits).T, "qzeros": words(zeros.T - v1, bits)}
    return parts | {"scales": scales.T} | ({"g_idx": index} if indexed else {}), values


def affine(random, shape, bits=4, group=32, dtype=BF16):
    codes = random.integers(0, 2**bits, shape)
    scales = random.uniform(0.1, 0.3, groups(shape, group))
    scales *= random.choice([-1, 1], scales.shape)
    scales, biases = (scales / 2**bits).astype(dtype), (-scales / 2).astype(dtype)
    values = codes.astype("f4") * by_column(scales, group, shape[-1])
    values += by_column(biases, group, shape[-1])
    return {"weight": words(codes, bits, "u4"), "scales": scales, "biases": biases}, values


def method(name, **settings):
    return {"quantization_config": {"quant_method": name, **settings}}


def compressed(format, **weights):
    group = {"targets": ["Linear"], "weights": weights, "input_activations": None}
    settings = {"quantization_status": "compressed", "ignore": ["lm_head"], "format": format}
    return method("compressed-tensors", config_groups={"group_0": group}, **settings)


def mlx(**settings):
    return {"quantization": settings, "quantization_config": settings}


def spelt(config, writer, **options):
    return config, functools.partial(writer, **options)


INT4 = {"num_bits": 4, "strategy": "group", "group_size": 32}
FLOAT8 = functools.partial(compressed, "float-quantized", type="float")
SPELLINGS = {
    "mxfp4": spelt(method("mxfp4"), mxfp4),
    "fp8": spelt(method("fp8", fmt="e4m3"), fp8),
    "compressed": spelt(compressed("pack-quantized", **INT4), packed),
    "awq": spelt(method("awq", group_size=32, version="GEMM"), awq),
    "gptq": spelt(method("gptq", bits=4, group_size=32, sym=False), gptq),
    "gptq act-order": spelt(
        method("gptq", bits=4, group_size=32, desc_act=True), gptq, shuffled=True
    ),
    "mlx": spelt(mlx(bits=4, group_size=32), affine),
    "modelopt": spelt(method("modelopt", quant_algo="NVFP4"), nvfp4, modelopt=True),
    # The rest are variations.
    "compressed nvfp4": spelt(
        compressed(
            "nvfp4-pack-quantized", type="float", num_bits=4, strategy="tensor_group", group_size=16
        ),
        nvfp4,
        modelopt=False,
    ),
    "fp8 bf16 scales": spelt(
        method("fp8", weight_block_size=[16, 64]), fp8, block=(16, 64), dtype=BF16
    ),
    "fp8 ue8m0": spelt(method("fp8", scale_fmt="ue8m0"), fp8, dtype=E8M0),
    "fp8 one scale": spelt(method("fp8", weight_block_size=None), fp8, block=(0, 0), kept=0),
    "modelopt fp8": spelt(
        method("modelopt", quant_algo="FP8"), fp8, name="weight_scale", block=(0, 0), kept=0
    ),
    "compressed fp8 tensor": spelt(
        FLOAT8(strategy="tensor"), fp8, name="weight_scale", block=(0, 0), kept=1, dtype=BF16
    ),
    "compressed fp8 channel": spelt(
        FLOAT8(strategy="channel"), fp8, name="weight_scale", block=(1, 0), dtype="f2"
    ),
    "compressed fp8 block": spelt(
        FLOAT8(strategy="block", block_structure=[128, 128]), fp8, name="weight_scale"
    ),
    "compressed zeros": spelt(
        compressed("pack-quantized", **INT4, symmetric=False), packed, symmetric=False, dtype="f2"
    ),
    "compressed actorder": spelt(
        compressed("pack-quantized", **INT4, actorder="dynamic"), packed, shuffled=True
    ),
    "compressed int8 channel": spelt(
        compressed("pack-quantized", strategy="channel", symmetric=False, actorder="static"),
        packed,
        bits=8,
        group=None,
        symmetric=False,
        dtype="f4",
    ),
    "compressed one scale": spelt(compressed("pack-quantized", symmetric=False), packed_whole),
    "awq defaults": spelt(method("awq"), awq, group=128),
    "gptq symmetric": spelt(method("gptq", bits=4), gptq, group=128, sym=True, indexed=False),
    "gptq v2": spelt(
        method("gptq", bits=4, group_size=-1, format="gptq_v2"), gptq, group=None, v1=False
    ),
    **{
        f"gptq {bits} bits": spelt(method("gptq", bits=bits, group_size=32), gptq, bits=bits)
        for bits in (2, 3, 8)
    },
    **{
        f"mlx {bits} bits": spelt(mlx(bits=bits, group_size=32), affine, bits=bits, dtype=dtype)
        for bits, dtype in ((2, "f4"), (3, "f2"), (5, BF16), (6, "f4"), (8, BF16))
    },
    "mlx mxfp4": spelt(mlx(bits=4, group_size=32, mode="mxfp4"), mxfp4, mlx=True),
}
MAIN = list(SPELLINGS)[:8]


def experts(writer, random, prefix, sizes, style, biased=False):
    """Return a layer's tensors, the values of gate, up and down, and their biases."""
    count, hidden, inner = sizes
    shapes = [(count, inner, hidden), (count, inner, hidden), (count, hidden, inner)]
    biases = [(random.normal(size=shape[:2]) * 0.1 * biased).astype(BF16) for shape in shapes]

    def stacked(shape, bias):
        parts, values = writer(random, shape)
        return parts | ({"bias": bias} if biased else {}), values

    if style in ("fused", "gpt_oss"):
        axis = 1 + (style == "gpt_oss")
        first, both = stacked(
            (count, 2 * inner, hidden), np.stack(biases[:2], axis).reshape(count, -1)
        )
        second, down = stacked(shapes[2], biases[2])
        for parts in (first, second) if style == "gpt_oss" and "weight" in first else ():
            parts["weight"] = parts["weight"].swapaxes(1, 2)
        tensors = beside(f"{prefix}.experts.gate_up_proj", first)
        pair = (both[:, ::2], both[:, 1::2]) if style == "gpt_oss" else np.split(both, 2, 1)
        return tensors | beside(f"{prefix}.experts.down_proj", second), (*pair, down), biases
    names = ("w1", "w3", "w2") if style == "numbered" else ("gate_proj", "up_proj", "down_proj")
    tensors, matrices = {}, []
    for name, shape, bias in zip(names, shapes, biases, strict=True):
        if style in ("switch_mlp", "experts"):
            parts, values = stacked(shape, bias)
            tensors |= named(f"{prefix}.{style}.{name}", parts)
        else:
            each, values = zip(*(stacked(shape[1:], own) for own in bias), strict=True)
            for expert, parts in enumerate(each):
                tensors |= named(f"{prefix}.experts.{expert}.{name}", parts)
        matrices.append(np.array(values))
    return tensors, matrices, biases
