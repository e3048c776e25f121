import attrs

from mirgen.dsl import Dim, In, Kernel, Launch, Out, f32, family, kernel


@family(template="twice.cu.j2")
@attrs.frozen(kw_only=True)
class Twice:
    @kernel
    def run(self, n: Dim) -> Kernel:
        return Kernel(x=In(f32, n), y=Out(f32, n), launch=Launch.for_elements(n, block=128))
