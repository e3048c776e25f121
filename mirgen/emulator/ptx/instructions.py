"""The table of the instructions that the emulator knows."""

import json

from mirgen.emulator.ptx import arithmetic, collective, copies, memory
from mirgen.emulator.ptx.step import Handler, Scope, Step, Unknown, elements

_WORD = "*(u64*)arguments[{}]".format
# The functions that the driver supplies. Each has its result's address first, if it has a result.
_EXTERNAL = {
    "vprintf": f"*(u32*)arguments[0] = mirgen_vprintf((char*){_WORD(1)}, (char*){_WORD(2)});",
    "__assertfail": f"mirgen_assertion_failed((char*){_WORD(0)});",
    "malloc": f"{_WORD(0)} = (u64)__wrap_malloc({_WORD(1)});",
    "free": f"__wrap_free((void*){_WORD(0)});",
}


def _branch(step: Step) -> str:
    step.take("uni")
    if not step.take("idx"):
        return f"goto {step.scope.label(step.operands[0])};"
    labels = step.scope.targets(step.operands[1])
    cases = " ".join(f"case {index}: goto {label};" for index, label in enumerate(labels))
    return f"switch ({step.read(step.operands[0], 'u32')}) {{ {cases} }} mirgen_trap();"


def _call(step: Step) -> str:
    step.take("uni")
    operands = list(step.operands)
    results = elements(operands.pop(0)) if operands[0][0] == "(" else []
    callee, *rest = operands
    parameters = elements(rest[0]) if rest and rest[0][0] == "(" else []
    addresses = [f"(void*){step.address(f'[{name}]', 'param')}" for name in results + parameters]
    arguments = f"void* arguments[] = {{{', '.join([*addresses, '0'])}}};"
    if step.scope.find(callee):
        return f"{arguments} function_at({step.read(callee, 'u64')})(arguments);"
    if callee not in _EXTERNAL:
        return _failure(f"the emulator cannot run the function `{callee}`")
    return f"{arguments} {_EXTERNAL[callee]}"


def _control_grid(step: Step) -> str:
    waits = step.need("wait", "launch_dependents") == "wait"
    return "mirgen_wait_for_previous_kernel();" if waits else "mirgen_allow_next_kernel();"


def _plain(statement: str) -> Handler:
    """Make the handler of an instruction whose modifiers change nothing here."""

    def handler(step: Step) -> str:
        step.modifiers.clear()
        return statement

    return handler


def _result(value: str) -> Handler:
    return lambda step: _plain(step.write(step.operands[0], value, step.type))(step)


_ARITHMETIC = [*arithmetic.INTEGERS, *arithmetic.MOVES, *arithmetic.FLOATS, "addc", "subc", "madc"]

INSTRUCTIONS: dict[str, Handler] = {
    **{key.partition(".")[0]: arithmetic.arithmetic for key in _ARITHMETIC},
    "setp": arithmetic.set_predicate,
    "set": arithmetic.set_number,
    "slct": arithmetic.select_by_sign,
    "testp": arithmetic.classify,
    "cvt": arithmetic.convert,
    **dict.fromkeys(("vabsdiff2", "vabsdiff4"), arithmetic.absolute_differences),
    **dict.fromkeys(("ld", "ldu"), memory.load),
    "st": memory.store,
    **dict.fromkeys(("atom", "red"), memory.atomic),
    **dict.fromkeys(("fence", "membar"), memory.fence),
    "cvta": memory.convert_address,
    "isspacep": memory.is_in_space,
    "mapa": memory.map_address,
    "cp": copies.copy,
    "mbarrier": memory.mbarrier,
    **dict.fromkeys(("bar", "barrier"), collective.barrier),
    "shfl": collective.shuffle,
    "vote": collective.vote,
    "match": collective.match,
    "redux": collective.reduce,
    "elect": collective.elect,
    "activemask": _result("mirgen_active_lanes()"),
    **dict.fromkeys(("ldmatrix", "stmatrix"), collective.move_matrices),
    "movmatrix": collective.transpose_matrix,
    "mma": collective.multiply,
    "wmma": collective.wmma,
    "wgmma": collective.wgmma,
    **dict.fromkeys(("bra", "brx"), _branch),
    "call": _call,
    "ret": _plain("return;"),
    "exit": _plain("mirgen_exit();"),
    **dict.fromkeys(("trap", "brkpt"), _plain("mirgen_trap();")),
    "griddepcontrol": _control_grid,
    "nanosleep": lambda step: f"mirgen_sleep({step.read(step.operands[0], 'u32')});",
    "createpolicy": _result("0"),
    **dict.fromkeys(
        ("prefetch", "prefetchu", "applypriority", "pmevent", "setmaxnreg"),
        _plain(""),
    ),
}


def _failure(text: str) -> str:
    return f"mirgen_fail({json.dumps(text)});"


def translate(statement: str, scope: Scope) -> str:
    """Return a statement as C. An unknown one becomes a report, for when it is reached."""
    guard = ""
    try:
        step = Step(statement, scope)
        guard = f"if ({step.read(step.guard, 'pred')}) " if step.guard else ""
        text = INSTRUCTIONS[step.name](step)
        if step.modifiers:
            raise Unknown
    # Operands and types that do not fit fail to unpack, or to be found.
    except (Unknown, LookupError, ValueError, OverflowError):
        words = " ".join(statement.split())
        text = _failure(f"the emulator cannot run the PTX instruction `{words[:160]}`")
    return f"{guard}{{ {text} }}"
