"""What a build and a call refuse of architectures, tensor maps and clusters."""

import attrs
import numpy as np
import pytest

import mirgen
from mirgen.emulator.program import Emulator
from mirgen.runtime.device.backend import EMULATOR
from mirgen.runtime.jit import nvrtc
from mirgen_kernels import DenseCast
from tests.projects import SCALE_SPEC, SCALE_TEMPLATE, command

HOPPER = 'architectures=["sm_90"]'
WITH_TMA = '#include "mirgen/tma.cuh"\n' + SCALE_TEMPLATE


def spec_with(family=HOPPER, entry="", launch="", x="rows, self.width"):
    text = SCALE_SPEC.replace('.j2"', f'.j2", {family}').replace("launch=", f"{entry} launch=")
    text = text.replace("In(f32, rows, self.width", f"In(f32, {x}")
    return text.replace("block=self.width", f"block=self.width, {launch}")


@pytest.mark.parametrize(
    ("declared", "served"),
    [
        (["sm_90a"], [(9, 0)]),
        (["sm_89"], [(8, 9), (9, 0), (10, 0), (12, 0)]),
        (["sm_90a", "sm_120"], [(9, 0), (12, 0)]),
        ([], [(8, 0), (8, 9), (9, 0), (10, 0), (12, 0)]),
    ],
)
def test_the_devices_of_an_architecture(sandbox, declared, served):
    family = sandbox.scale(spec_with(f"architectures={declared}")).load().Scale
    devices = [(8, 0), (8, 9), (9, 0), (10, 0), (12, 0)]
    assert [each for each in devices if mirgen.runs_on(family, each)] == served


@pytest.fixture
def ampere():
    token = EMULATOR.set(attrs.evolve(Emulator(True), card="A100", compute_capability=(8, 0)))
    yield
    EMULATOR.reset(token)


def test_another_card_is_refused_before_any_launch(hopper, ampere):
    doubled, x = hopper.Tiles().doubled, np.ones((2, 32), np.int32)
    y, half = np.zeros(2, np.float32), np.ones(2, np.uint16).view("bfloat16")
    both = mirgen.program(lambda x, y, half: (DenseCast().f32_to_bf16(y, half), doubled(x)))
    message = r"Tiles.doubled needs sm_90 \(compute capability 9.0 or later\), .*A100\) is sm_80"
    for call in (lambda: doubled(x), lambda: doubled.bind(x), lambda: both(x, y, half)):
        with pytest.raises(mirgen.ArgumentError, match=message):
            call()
    assert (half.view(np.uint16) == 1).all()
    assert not mirgen.runs_on(hopper.Tiles, x)


def test_a_program_picks_its_kernel_by_the_device(hopper, ampere):
    tiles, x = hopper.Tiles(), np.ones((2, 32), np.int32)
    pick = mirgen.program(lambda x: tiles.doubled(x) if mirgen.runs_on(tiles, x) else x)
    assert (pick(x) == 1).all()
    with mirgen.emulate():
        assert (pick(x) == 2).all()


@pytest.mark.parametrize(
    ("family", "where", "message"),
    [
        (int, (9, 0), "family must be a generated family"),
        (DenseCast, (9,), r"is like \(9, 0\)"),
        (DenseCast, "sm_90", "where"),
        (DenseCast, np.ones(1), "where is in host memory"),
    ],
)
def test_a_question_that_has_no_answer(family, where, message):
    with pytest.raises(mirgen.ArgumentError, match=message):
        mirgen.runs_on(family, where)


@pytest.mark.slow
def test_compile_leaves_out_what_an_architecture_lacks(sandbox):
    template = '#ifndef __CUDA_ARCH_FEAT_SM90_ALL\n#error "plain"\n#endif\n' + SCALE_TEMPLATE
    scale = sandbox.scale(spec_with('architectures=["sm_90a"]'), template).load().Scale()
    result = command("compile", "--arch", "sm_80", "--arch", "sm_90", cwd=sandbox.root)
    assert result.returncode == 0, result.stderr
    note, _, table = result.stdout.partition("\n")
    assert note.startswith("Scale.run is left out for sm_80: it needs sm_90a")
    assert "sm_90" in table and "sm_80" not in table
    with pytest.raises(mirgen.CompileError, match="for sm_120: it needs sm_90a"):
        nvrtc.compile_unit(next(scale.run._units()), "sm_120")


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"family": 'architectures="sm_90a"'}, "architectures must be a list like"),
        ({"family": 'architectures=["hopper"]'}, "architectures must be a list like"),
        ({"family": 'architectures=["sm_80a"]'}, "architectures must be a list like"),
        ({"family": f'{HOPPER}, options=["-arch=sm_90a"]'}, "cannot also name one in its options"),
        ({"family": "", "launch": "cluster=2"}, "a cluster needs sm_90 or later"),
        ({"family": "", "entry": 'm=TensorMap("x", box=(1, 4)),'}, "a tensor map needs sm_90"),
        ({"launch": "cluster=rows"}, "a cluster depends on fields only"),
        ({"launch": "cluster=2, cooperative=True"}, "cannot have clusters"),
        ({"entry": 'm=TensorMap("xx", box=(1, 4)),'}, "there is no buffer `xx`"),
        ({"entry": 'm=TensorMap("x", box=(4,)),'}, "an extent for each of the 2 axes"),
        ({"entry": 'm=TensorMap("x", box=4),'}, "`box` must be a tuple"),
        ({"entry": 'm=TensorMap("x", box=(1, 4), when=rows),'}, "`when` must be bool"),
        ({"entry": 'rows=TensorMap("x", box=(1, 4)),'}, "`rows` would mean two things"),
        ({"entry": 'm=TensorMap("x", box=(1, 4)),', "x": "rows, 4, strided=2"}, "be contiguous"),
        ({"entry": 'm=TensorMap("x", box=(4,) * 6),', "x": "rows, *(4,) * 5"}, "1 to 5 axes"),
    ],
)
def test_a_spec_that_cannot_work(sandbox, parts, message):
    with pytest.raises(mirgen.SpecError, match=rf"(?s)specs/scale.py:\d+.*{message}"):
        sandbox.scale(spec_with(**parts), WITH_TMA).build()


def test_a_map_needs_its_header(sandbox):
    with pytest.raises(mirgen.SpecError, match=r'must #include "mirgen/tma\.cuh"'):
        sandbox.scale(spec_with(entry='m=TensorMap("x", box=(1, 4)),')).build()


@pytest.mark.parametrize(
    ("cluster", "message"),
    [
        ("2", r"\(3, 1, 1\), which clusters of \(2, 1, 1\) do not divide"),
        ("(3, 3)", "must have 1 to 8 blocks"),
        ("0", "must have 1 to 8 blocks"),
    ],
)
def test_a_cluster_that_cannot_be_launched(sandbox, emulator, cluster, message):
    scale = sandbox.scale(spec_with(launch=f"cluster={cluster}")).load().Scale()
    with pytest.raises(mirgen.ArgumentError, match=message):
        scale.run(np.ones((3, 4), np.float32))


@pytest.mark.parametrize(
    ("box", "swizzle", "message"),
    [
        ((257, 8), 0, "each of its extents must be from 1 to 256"),
        ((4, 3), 0, "rows of i32 have 12 bytes, and not a multiple of 16"),
        ((4, 64), 128, "have 256 bytes, and not the swizzle's 128"),
        ((4, 16), 128, "have 64 bytes, and not the swizzle's 128"),
        ((4, 4), 16, "must be 0, 32, 64 or 128"),
        ((256, 256), 0, "262144 bytes are more than shared memory holds"),
    ],
)
def test_a_box_that_the_driver_would_refuse(hopper, emulator, box, swizzle, message):
    x, y = np.ones((2, 4, 8), np.int32)
    with pytest.raises(mirgen.ArgumentError, match=f"move: the tensor map x_map of x .*{message}"):
        hopper.Tiles().move(x, y, height=box[0], width=box[1], swizzle=swizzle, row=0, column=0)


def test_a_map_that_is_not_wanted_is_not_checked(sandbox, device):
    spec = spec_with(entry='m=TensorMap("x", box=(1, 4), when=rows > 2),')
    run, x = sandbox.scale(spec, WITH_TMA).load().Scale(width=5).run, np.ones((3, 5), np.float32)
    if not mirgen.runs_on(run._family, device.array(x)):
        pytest.skip("needs compute capability 9.0")
    assert (device.numpy(run(device.array(x[:2]))) == 2).all()
    with pytest.raises(mirgen.ArgumentError, match="pad its rows"):
        run(device.array(x))


def test_an_array_that_the_driver_would_refuse(hopper, sandbox, emulator):
    spec = spec_with(entry='m=TensorMap("x", box=(1, 4)),')
    with pytest.raises(mirgen.ArgumentError, match=r"those of f32\[2, 5\] are \(20,\): pad its"):
        sandbox.scale(spec, WITH_TMA).load().Scale(width=5).run(np.ones((2, 5), np.float32))
    x, y = np.ones((2, 4, 8), np.int32)[:, :, :5]
    with pytest.raises(mirgen.ArgumentError, match=r"y_map of y can store only rows .* i32\[4, 5"):
        hopper.Tiles().move(x, y, height=1, width=4, swizzle=0, row=0, column=0)
    with pytest.raises(mirgen.ArgumentError, match=r"x must be aligned to 16 bytes"):
        hopper.Tiles().doubled(np.ones(33, np.int32)[1:].reshape(1, 32))
