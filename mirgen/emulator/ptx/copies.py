"""The copies that go on in the background: `cp.async`, and those of the copy engine."""

import re

from mirgen.emulator.ptx.step import Step, Unknown, elements

_TILE = re.compile(r"\[([^,]*),\s*(\{.*\})\s*\]", re.DOTALL)


def copy(step: Step) -> str:
    step.need("async")
    operands = step.operands
    if step.take("prefetch"):
        step.modifiers.clear()
        return ""
    if step.take("bulk"):
        return _bulk(step)
    if step.take("commit_group"):
        return "mirgen_commit_copies();"
    if step.take("wait_all"):
        return "mirgen_commit_copies(); mirgen_wait_for_copies(0);"
    if step.take("wait_group"):
        return f"mirgen_wait_for_copies({step.read(operands[0], 'u32')});"
    if step.take("mbarrier") and step.need("arrive"):
        address = step.address(operands[0], step.space())
        return f"mirgen_mbarrier_copies({address}, {int(bool(step.take('noinc')))});"
    if (step.space(), step.space()) != ("shared", "global"):
        raise Unknown
    has_policy = bool(step.take("L2::cache_hint"))
    step.skip(r"ca|cg|L2::\d+B")
    target, source = step.address(operands[0], "shared"), step.address(operands[1], "global")
    valid = size = step.read(operands[2], "u32")
    if len(operands) > 3 + has_policy:
        name = step.scope.find(operands[3].lstrip("!"))
        valid = step.read(operands[3], "u32")
        # A predicate says to ignore the source.
        valid = f"{valid} ? 0 : {size}" if name and name.bits == 8 else valid
    return f"mirgen_copy_bytes_async((void*){target}, (void*){source}, {size}, {valid});"


def _bulk(step: Step) -> str:
    step.skip("read|tile|L2::cache_hint")
    if step.take("commit_group"):
        return "mirgen_commit_stores();"
    if step.take("wait_group"):
        return f"mirgen_wait_for_stores({step.read(step.operands[0], 'u32')});"
    spaces, is_tile = (step.space(), step.space()), step.take("tensor")
    target, source, *rest = step.operands
    if spaces == ("global", "shared") and is_tile and step.need("bulk_group"):
        return f"mirgen_store_tile({_tile(step, target)}, {step.address(source, 'shared')});"
    if spaces != ("shared", "global"):
        raise Unknown
    step.need("mbarrier::complete_tx::bytes")
    size = "" if is_tile else step.read(rest.pop(0), "u32")
    blocks = step.read(rest[1], "u16") if step.take("multicast::cluster") else "-1"
    into, end = step.address(target, "shared"), f"{step.address(rest[0], 'shared')}, {blocks}"
    if is_tile:
        return f"mirgen_load_tile({_tile(step, source)}, {into}, {end});"
    return f"mirgen_copy_bulk({into}, {step.address(source, 'global')}, {size}, {end});"


def _tile(step: Step, operand: str) -> str:
    """Return the map, the rank and the start of `[map, {x, y}]`."""
    if not (match := _TILE.fullmatch(operand)):
        raise Unknown
    start = [step.read(each, "s32") for each in elements(match[2])]
    step.need(f"{len(start)}d")
    tensor_map = step.address(f"[{match[1]}]", "")
    return f"(void*){tensor_map}, {len(start)}, (int[]){{{', '.join(start)}}}"
