"""Many small kernel bodies in one kernel, so that they share a compile."""

import re

import numpy as np
import pytest

import mirgen
from mirgen.runtime.jit import nvrtc
from tests.projects import PRELUDE, Sandbox

SPEC = """\
@family({text}, options={options}, {family})
@attrs.frozen(kw_only=True)
class Cases:
    @kernel
    def run(self, n: Dim, m: Dim, which: U32, blocks: U32, threads: U32) -> Kernel:
        return Kernel(
            x=In({dtype}, n, align=16),
            y=InOut({dtype}, m, align=16),
            {scalars}
            launch=Launch(grid=blocks, block=threads, shared=1024{launch}),
        )
"""
C_TYPES = {"i32": "int", "u32": "unsigned", "f32": "float", "u64": "unsigned long long"}
FROM_PTX = '\nextern "C" __device__ void needs_ptx() { asm(""); }\n'


class Cases:
    """A body knows `x`, `y`, its thread `t` and its block `b`. Each is on a line of its own."""

    def __init__(
        self,
        root,
        bodies,
        top="",
        *,
        dtype="i32",
        adopted=False,
        options=(),
        launch="",
        family="",
        attribute="",
    ):
        self.names, self.dtype, self.project = list(bodies), dtype, Sandbox(root)
        lines = ["[[maybe_unused]] const int t = threadIdx.x, b = blockIdx.x;"]
        for index, body in enumerate(bodies.values()):
            lines.append(f"if (which == {index}) {{ {' '.join(body.split())} }}")
        self.first_line = top.count("\n") + 4
        kind = C_TYPES[dtype]
        start, end, self.file = "{% kernel run %}", "{% endkernel %}", "templates/cases.cu.j2"
        if adopted:
            start = (
                f"__global__ void {attribute} run(const {kind}* x, {kind}* y, unsigned which) {{"
            )
            end, self.file = "}", "legacy.cu"
        text = "\n".join([top, start, *lines, end, ""])
        # Jinja would take PTX's `{%0` for its own.
        self.project.write(self.file, re.sub(r"\{(?=%\d|\{)", "{ ", text))
        spec = SPEC.format(
            text='source="legacy.cu"' if adopted else 'template="cases.cu.j2"',
            options=list(options),
            dtype=dtype,
            scalars="which=Scalar(u32, which)," * adopted,
            launch=launch,
            family=family,
        )
        self.kernel = self.project.write("specs/cases.py", PRELUDE + spec).load().Cases().run

    def run(self, device, name, x=(0,), y=(0,), *, blocks=1, threads=1):
        """Return y afterwards, on the host."""
        x, y = device.array(x, self.dtype), device.array(y, self.dtype)
        which = self.names.index(name)
        self.kernel(x.ravel(), y.ravel(), which=which, blocks=blocks, threads=threads)
        return device.numpy(y)

    def report(self, name, *arrays, **geometry):
        """Return the emulator's report."""
        with mirgen.testing.Device("emulator") as device, pytest.raises(mirgen.EmulationError) as e:
            self.run(device, name, *arrays, **geometry)
        return str(e.value)

    def assert_assembles(self):
        """The emulator takes some PTX that a GPU's assembler does not."""
        assert all(nvrtc.compile_unit(unit, "sm_90").image for unit in self.kernel._units())

    def place(self, name):
        """How a report gives a body's line."""
        return f"at {self.file}:{self.first_line + self.names.index(name)}: "


def assert_rows(names, results, expected, inputs=None):
    """Fail with every row that differs. An expected None is anything."""
    lines = []
    for row, (name, got, wanted) in enumerate(zip(names, results, expected, strict=True)):
        pairs = list(zip(np.ravel(got).tolist(), np.ravel(np.array(wanted, object)), strict=True))
        wrong = [i for i, (one, other) in enumerate(pairs) if other is not None and one != other]
        lines += [f"{name}: {len(wrong)} of {len(pairs)} differ"] * bool(wrong)
        for i in wrong[:4]:
            given = inputs(row, i) if inputs else []
            shown = [f"{v:#x}" if isinstance(v, int) else v for v in (*given, *pairs[i])]
            lines.append(f"    [{i}] of {shown[:-2]}: got {shown[-2]}, expected {shown[-1]}")
    if lines:
        pytest.fail("\n".join(lines), pytrace=False)
