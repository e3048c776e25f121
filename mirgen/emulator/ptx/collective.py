"""The instructions that the threads of a warp or a block run together."""

import re

from mirgen.emulator.ptx.step import Step, Unknown, bits_of, elements, harness_type

_SHAPE = re.compile(r"m(8|16|32)n(8|16|32)k(\d+)")
# In terms of the lanes that voted true, and all that took part.
_VOTES = {"ballot": "(u32)same", "any": "(u32)same", "all": "(u32)same == same >> 32"}
_VOTES["uni"] = f"!(u32)same || {_VOTES['all']}"


def _write_both(step: Step, value: str, kind: str, predicate: str) -> str:
    """Write a result such as `d|p`, whose predicate is optional."""
    first, _, second = (part.strip() for part in step.operands[0].partition("|"))
    return step.write(first, value, kind) + step.write(second or "_", predicate, "pred")


def barrier(step: Step) -> str:
    if step.take("cluster"):
        step.skip("aligned|release|relaxed|acquire")
        return f"mirgen_cluster_{step.need('arrive', 'wait')}();"
    step.skip("cta")
    if step.take("warp") and step.need("sync"):
        return f"mirgen_sync_warp({step.read(step.operands[0], 'u32')});"
    aligned, kind = step.take("aligned") or step.name == "bar", step.need("sync", "arrive", "red")
    operands, vote, reduction = list(step.operands), "0", ""
    if kind == "red":
        reduction, target = step.need("popc", "and", "or"), operands.pop(0)
        vote = "!" * (reduction == "and") + step.read(operands.pop(), "pred")
    if aligned and operands == ["0"] and kind != "arrive":
        call = f"mirgen_barrier({step.scope.line}, {vote})"
    else:
        number, threads = (step.read(operand, "u32") for operand in [*operands, "0"][:2])
        call = f"mirgen_named_barrier({number}, {threads}, {int(kind != 'arrive')}, {vote})"
    return (
        step.write(target, "!" * (reduction == "and") + call, step.type)
        if reduction
        else call + ";"
    )


def shuffle(step: Step) -> str:
    step.need("sync")
    mode = step.need("up", "down", "bfly", "idx").upper()
    value, lane, clamp, mask = (step.read(operand, "b32") for operand in step.operands[1:])
    call = f"u64 result = mirgen_shuffle(MIRGEN_{mode}, {value}, {lane}, {clamp}, {mask});"
    return call + _write_both(step, "result", "b32", "result >> 32")


def vote(step: Step) -> str:
    step.need("sync")
    mode, (target, source, mask) = step.need(*_VOTES), step.operands
    arguments = f'"__{mode}_sync", {step.read(mask, "u32")}, {step.read(source, "pred")}, 1'
    return f"u64 same = mirgen_match({arguments});" + step.write(target, _VOTES[mode], step.type)


def match(step: Step) -> str:
    step.need("sync")
    mode = step.need("any", "all")
    value, mask = step.read(step.operands[1], step.type), step.read(step.operands[2], "u32")
    call = f'u64 same = mirgen_match("__match_{mode}_sync", {mask}, {value}, {value});'
    result = "same" if mode == "any" else f"{_VOTES['all']} ? same : 0"
    return call + _write_both(step, result, "u32", _VOTES["all"])


def reduce(step: Step) -> str:
    step.need("sync")
    operation = step.need("add", "min", "max", "and", "or", "xor").upper()
    if step.type not in ("s32", "u32", "b32"):
        raise Unknown
    value, mask = (step.read(operand, "u32") for operand in step.operands[1:])
    call = f"mirgen_reduce(MIRGEN_{operation}, {harness_type(step.type)}, {value}, {mask})"
    return step.write(step.operands[0], call, "u32")


def elect(step: Step) -> str:
    step.need("sync")
    mask = step.read(step.operands[1], "u32")
    call = f'u32 leader = __builtin_ctz(mirgen_match("elect", {mask}, 0, 0));'
    return call + _write_both(step, "leader", "u32", "leader == mirgen_lane()")


def _register_type(kind: str) -> str:
    return kind if kind in ("f32", "f64") else "b32"


def _fill(step: Step, array: str, operand: str, kind: str) -> str:
    """Copy a fragment's registers into an array of words."""
    kind = _register_type(kind)
    return " ".join(
        f"((u{bits_of(kind)}*){array})[{i}] = {step.read(register, kind)};"
        for i, register in enumerate(elements(operand))
    )


def _drain(step: Step, array: str, operand: str, kind: str) -> str:
    kind = _register_type(kind)
    return " ".join(
        step.write(register, f"((u{bits_of(kind)}*){array})[{i}]", kind)
        for i, register in enumerate(elements(operand))
    )


def _words(operand: str, kind: str) -> int:
    return len(elements(operand)) * bits_of(_register_type(kind)) // 32


def move_matrices(step: Step) -> str:
    step.skip("sync|aligned")
    step.need("m8n8")
    stores, count = step.name == "stmatrix", int(step.need("x1", "x2", "x4")[1])
    registers, row = step.operands[::-1] if stores else step.operands
    if step.type != "b16" or len(elements(registers)) != count:
        raise Unknown
    layout = f"{int(stores)}, {count}, {int(bool(step.take('trans')))}"
    call = f"mirgen_move_matrices({layout}, {step.address(row, step.space())}, words);"
    if stores:
        return f"u32 words[4]; {_fill(step, 'words', registers, 'b32')} {call}"
    return f"u32 words[4]; {call} {_drain(step, 'words', registers, 'b32')}"


def transpose_matrix(step: Step) -> str:
    step.skip("sync|aligned|m8n8|trans")
    target, source = step.operands
    return step.write(target, f"mirgen_transpose_matrix({step.read(source, 'b32')})", "b32")


def _product(step: Step, types: list[str]) -> tuple[str, tuple[int, int, int]]:
    """Take a product's shape and options. Return its declaration in C, and m, n and k."""
    shape = next(filter(None, map(_SHAPE.fullmatch, step.modifiers)), None)
    if not shape:
        raise Unknown
    step.skip(f"sync|aligned|popc|rn|{shape[0]}")
    m, n, k = map(int, shape.groups())
    options = int(step.name == "wmma"), int(bool(step.take("satfinite")))
    fields = [m, n, k, *map(harness_type, types), *options]
    fields.append(f"MIRGEN_{step.take('and', 'xor').upper() or 'MUL'}")
    declaration = f"static const struct MirgenProduct product = {{{', '.join(map(str, fields))}}};"
    return declaration, (m, n, k)


def multiply(step: Step) -> str:
    """Translate mma and wmma.mma."""
    d, a, b, c = (
        step.types if len(step.types) == 4 else (step.types[0], "f16", "f16", step.types[1])
    )
    layouts = step.need("row", "col"), step.need("row", "col")
    declaration, (m, n, k) = _product(step, [a, b, c, d])
    of_d, of_a, of_b, of_c = step.operands
    given = [_words(of_a, a), _words(of_b, b), _words(of_c, c), _words(of_d, d)]
    needed = [m * k * bits_of(a), n * k * bits_of(b), m * n * bits_of(c), m * n * bits_of(d)]
    # Only wmma holds some elements twice, and takes other layouts.
    if step.name == "mma" and (layouts != ("row", "col") or [1024 * w for w in given] != needed):
        raise Unknown
    if m * n > 256 or k * bits_of(a) > (1024 if a == "f64" else 256) or bits_of(a) != bits_of(b):
        raise Unknown
    if any(words > room for words, room in zip(given, (16, 8, 8, 8), strict=True)):
        raise Unknown
    parts = ("all.a", of_a, a), ("all.b", of_b, b), ("all.c", of_c, c)
    return (
        f"{declaration} struct MirgenFragments all; {' '.join(_fill(step, *p) for p in parts)} "
        f"mirgen_multiply(&product, &all); {_drain(step, 'all.c', of_d, d)}"
    )


def wmma(step: Step) -> str:
    action = step.need("load", "store", "mma")
    if action == "mma":
        return multiply(step)
    matrix, by_rows = (
        step.need("a", "b", "c", "d").replace("d", "c"),
        step.need("row", "col") == "row",
    )
    space, kind, stores = step.space(), step.type, action == "store"
    declaration, (m, n, k) = _product(step, [kind] * 4)
    registers, place = step.operands[1::-1] if stores else step.operands[:2]
    dense = {"a": (m, k), "b": (k, n), "c": (m, n)}[matrix][by_rows]
    stride = step.read([*step.operands, str(dense)][2], "u32")
    count = _words(registers, kind)
    call = (
        f"mirgen_move_fragment(&product, '{matrix}', {int(stores)}, {int(by_rows)}, "
        f"{step.address(place, space)}, {stride}, words, {count});"
    )
    start = f"{declaration} u32 words[{count}];"
    if stores:
        return f"{start} {_fill(step, 'words', registers, kind)} {call}"
    return f"{start} {call} {_drain(step, 'words', registers, kind)}"


def wgmma(step: Step) -> str:
    step.skip("sync|aligned")
    action = step.need("mma_async", "fence", "commit_group", "wait_group")
    if action == "wait_group":
        return f"mirgen_wgmma_wait({step.read(step.operands[0], 'u32')});"
    if action != "mma_async":
        return f"mirgen_wgmma_{action.removesuffix('_group')}();"
    sums, a, b, adds, *options = step.operands
    n = 2 * len(elements(sums))
    step.need(f"m64n{n}k16")
    if step.types not in (["f32", "f16", "f16"], ["f32", "bf16", "bf16"]):
        raise Unknown
    if a[0] == "{":
        options.insert(2, "0")
    sign_a, sign_b, turn_a, turn_b = (step.read(option, "s32") for option in options)
    flags = (
        f"MIRGEN_COPIED | !!{step.read(adds, 'pred')} | MIRGEN_NEGATED * ({sign_a} != {sign_b}) | "
        f"MIRGEN_TRANSPOSED_A * {turn_a} | MIRGEN_TRANSPOSED_B * {turn_b}"
    )
    fill, of_a = (
        (_fill(step, "a", a, "b32"), "a, 0") if a[0] == "{" else ("", f"0, {step.read(a, 'u64')}")
    )
    return (
        f"float sums[{n // 2}]; u32 a[4]; {_fill(step, 'sums', sums, 'f32')} {fill} "
        f"mirgen_wgmma({n}, {harness_type(step.type)}, sums, {of_a}, {step.read(b, 'u64')}, "
        f"{flags}); {_drain(step, 'sums', sums, 'f32')}"
    )
