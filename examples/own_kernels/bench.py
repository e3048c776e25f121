"""Times RmsNorm beside `torch.compile` on a GPU: `PYTHONPATH=generated python bench.py`."""

import statistics
from collections.abc import Callable

import torch

import mirgen
from own_kernels import RmsNorm

ROWS, WIDTH, CALLS = 8192, 4096, 16
Pair = tuple[torch.Tensor, torch.Tensor]


def functional(x: torch.Tensor, residual: torch.Tensor, weight: torch.Tensor) -> Pair:
    total = x + residual
    wide = total.float()
    return (wide * torch.rsqrt(wide.square().mean(-1, True) + 1e-6) * weight).to(x.dtype), total


def in_place(x: torch.Tensor, residual: torch.Tensor, weight: torch.Tensor) -> Pair:
    y, total = functional(x, residual, weight)
    return y, residual.copy_(total)


def captured(call: Callable[..., object], inputs: list[list[torch.Tensor]]) -> torch.cuda.CUDAGraph:
    """The calls rotate among the inputs, so that none finds its own in L2."""
    call(*inputs[0])
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        for index in range(CALLS):
            call(*inputs[index % len(inputs)])
    return graph


def main() -> None:
    shapes = (ROWS, WIDTH), (ROWS, WIDTH), (WIDTH,)
    inputs = [[torch.randn(s, device="cuda").bfloat16() for s in shapes] for _ in range(4)]
    ours = RmsNorm(width=WIDTH).execute
    expected = functional(*inputs[0])
    torch.testing.assert_close((ours(*inputs[0]), inputs[0][1]), expected)

    graphs = {"mirgen": captured(ours, inputs)}
    for function in (functional, in_place):
        for tuned in (False, True):
            torch.compiler.reset()
            peer = torch.compile(function, options={"coordinate_descent_tuning": tuned})
            graphs[f"torch.compile, {function.__name__}{', tuned' * tuned}"] = captured(
                peer, inputs
            )
    times: dict[str, list[float]] = {name: [] for name in graphs}
    for _ in range(21):
        for name, graph in graphs.items():
            with mirgen.Timer() as timer:
                graph.replay()
            times[name].append(timer.seconds * 1e6 / CALLS)
    print(mirgen.device_info().name)
    for name, samples in times.items():
        print(f"{name}: {statistics.median(samples):.1f} us")


if __name__ == "__main__":
    main()
