"""The instructions that reach memory."""

from mirgen.emulator.ptx.step import Step, Unknown, bits_of, c_type, elements, harness_type

_HINTS = r"L[12]::\w+|weak|mmio|ca|cs|lu|wb|noftz"
_ATOMIC_OPERATIONS = ("add", "min", "max", "and", "or", "xor", "inc", "dec", "exch", "cas")
_SCOPES = ("cta", "cluster", "gpu", "sys")
_READS = {"nc": "READ_ONLY", "cg": "READ_L2", "cv": "POLL", "volatile": "POLL"}
_WRITES = {"cg": "SIGNAL", "wt": "SIGNAL", "volatile": "SIGNAL"}


def _ordering(step: Step) -> tuple[bool, str]:
    """Take the memory order. Return whether there is one, and the fence that comes first."""
    order, scope = step.take("relaxed", "acquire", "release", "acq_rel"), step.take(*_SCOPES)
    fence = f"mirgen_fence({int(scope != 'cta')});" if order in ("release", "acq_rel") else ""
    step.skip(_HINTS)
    return bool(order), fence


def _values(step: Step, operand: str) -> list[str]:
    count = int((step.take("v2", "v4", "v8") or "v1")[1:])
    values = elements(operand) if count > 1 or len(elements(operand)) == 1 else [operand]
    if len(values) != count:
        raise Unknown
    return values


def _locate(step: Step, operand: str, kinds: dict[str, str], used: list[bool]) -> str:
    """Return the statements that check an access, and leave its address in `place`."""
    space, reads = step.space(), kinds is _READS
    ordered, fence = _ordering(step)
    given = [word for word in kinds if step.take(word)]
    kind = (
        kinds["volatile"] if ordered else kinds[given[0]] if given else "READ" if reads else "WRITE"
    )
    address, each = step.address(operand, space), bits_of(step.type) // 8
    size, pointer = each * len(used), f"{c_type(step.type)}* place"
    if space == "param" and not operand.startswith("[%"):
        return f"{pointer} = (void*){address};"
    if space == "local" and step.scope.local_memory:
        start, room = step.scope.local_memory
        report = f"a {'read' if reads else 'write'} of {size} bytes past the end of a local array"
        fence = f'if ({address} - {start} >= {max(room - size + 1, 0)}) mirgen_fail("{report}");'
    # The compiler widens loads, so the bytes that it then leaves unused are no access.
    wanted = [index for index, use in enumerate(used) if use] or [0]
    span = f"{wanted[0] * each}, {(wanted[-1] + 1) * each}"
    locate = "mirgen_locate_volatile" if "volatile" in given else "mirgen_locate"
    return f"{fence} {pointer} = {locate}({address}, {size}, MIRGEN_{kind}, {span});"


def load(step: Step) -> str:
    targets = _values(step, step.operands[0])
    used = [len(targets) == 1 or step.scope.is_used(target) for target in targets]
    text = _locate(step, step.operands[1], _READS, used)
    wanted = [(index, target) for index, target in enumerate(targets) if used[index]]
    return text + " ".join(step.write(target, f"place[{i}]", step.type) for i, target in wanted)


def store(step: Step) -> str:
    sources = _values(step, step.operands[1])
    text = _locate(step, step.operands[0], _WRITES, [True] * len(sources))
    return text + " ".join(
        f"place[{i}] = {step.read(s, step.type)};" for i, s in enumerate(sources)
    )


def atomic(step: Step) -> str:
    """Translate atom, and red, which has no result."""
    operands, kind = list(step.operands), step.type
    targets = elements(operands.pop(0)) if step.name == "atom" else []
    operation, address = step.need(*_ATOMIC_OPERATIONS), step.address(operands[0], step.space())
    _, fence = _ordering(step)
    expected = step.read(operands.pop(1), kind) if operation == "cas" else "0"
    values = [step.read(value, kind) for value in _values(step, operands[1])]
    halves = 2 if kind.endswith("x2") or kind == "b128" else 1
    each = harness_type("b64" if kind == "b128" else kind)
    return (
        f"{c_type(kind)} expected = {expected}, values[] = {{{', '.join(values)}}}; {fence} "
        f"mirgen_atomic((void*){address}, MIRGEN_{operation.upper()}, {each}, "
        f"{halves * len(values)}, values, &expected); "
    ) + " ".join(step.write(target, f"values[{i}]", kind) for i, target in enumerate(targets))


def fence(step: Step) -> str:
    if "proxy" in step.modifiers or "mbarrier_init" in step.modifiers:
        is_async = "async" in step.modifiers
        step.modifiers.clear()
        return "mirgen_fence_proxy();" * is_async
    step.skip("sc|acq_rel|acquire|release")
    return f"mirgen_fence({int(step.need(*_SCOPES, 'gl') != 'cta')});"


def convert_address(step: Step) -> str:
    to_space, space = step.take("to"), step.space()
    target, source = step.operands
    value = step.read(source, "u64")
    if space == "shared":
        value = f"mirgen_cluster_address({value})" if to_space else step.generic(value)
    return step.write(target, value, step.type)


def is_in_space(step: Step) -> str:
    target, address = step.operands[0], step.read(step.operands[1], "u64")
    shared, local = f"({address} - SHARED(0) < MIRGEN_SHARED_BYTES)", f"mirgen_is_local({address})"
    constant = f"is_constant({address})"
    tests = {"local": local, "const": constant, "param": "0"}
    nearby = f"mirgen_is_in_cluster({address})"
    tests["shared"] = nearby if step.reaches_cluster else shared
    tests["global"] = f"!({nearby} || {local} || {constant})"
    return step.write(target, tests[step.space()], "pred")


def map_address(step: Step) -> str:
    space, (target, source, rank) = step.space(), step.operands
    pointer = step.generic(step.read(source, "u32")) if space else step.read(source, "u64")
    mapped = f"mirgen_in_block({pointer}, {step.read(rank, 'u32')})"
    return step.write(target, f"mirgen_cluster_address({mapped})" if space else mapped, step.type)


def mbarrier(step: Step) -> str:
    step.skip("relaxed|acquire|release|cta|cluster|noComplete")
    space, operands = step.space(), step.operands
    if step.take("pending_count"):
        return step.write(operands[0], f"{step.read(operands[1], 'u64')} >> 21 & 0xFFFFF", "u32")
    target = "_" if operands[0][0] == "[" else operands.pop(0)
    address, numbers = step.address(operands[0], space), operands[1:]
    number = step.read(numbers[0], "u32") if numbers else "1"
    if step.take("test_wait", "try_wait"):
        # A token's lowest bit is its phase.
        step.take("parity")
        return step.write(target, f"mirgen_mbarrier_test({address}, {number})", "pred")
    if arrival := step.take("arrive", "arrive_drop"):
        count, size = ("1", number) if step.take("expect_tx") else (number, "0")
        drops = int(arrival == "arrive_drop")
        return step.write(
            target, f"mirgen_mbarrier_arrive({address}, {count}, {size}, {drops})", "u64"
        )
    others = {
        "init": f"mirgen_mbarrier_init({address}, {number});",
        "inval": "",
        "expect_tx": f"mirgen_mbarrier_arrive({address}, 0, {number}, 0);",
        "complete_tx": f"mirgen_mbarrier_arrive({address}, 0, -{number}, 0);",
    }
    return others[step.need(*others)]
