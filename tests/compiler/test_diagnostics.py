"""What is outside the language is refused with its file and line."""

import re

import pytest

import mirgen
from tests.projects import SCALE_SPEC, SCALE_TEMPLATE

FIELD = "    width: Dim = 4\n"
RETURN = "        return Kernel(\n"


def failure(sandbox):
    with pytest.raises(mirgen.SpecError) as error:
        sandbox.build()
    return str(error.value)


def member(text):
    return FIELD, FIELD + "".join(f"    {line}\n" for line in text.split("\n"))


def statement(text):
    return RETURN, "".join(f"        {line}\n" for line in text.split("\n")) + RETURN


def prop(name, body):
    return f"@property\ndef {name}(self) -> int: return {body}"


@pytest.mark.parametrize(
    ("edit", "line", "message"),
    [
        (("grid=rows", "grid=row"), "launch=", "unknown name `row`. Did you mean `rows`?"),
        (("block=self.width", "block=self.widht"), "launch=", "Did you mean `width`?"),
        (("grid=rows", "grid=rows / 2"), "launch=", "`/` gives a float, so use `//` or `ceil_div`"),
        (("grid=rows", "grid=len([rows])"), "launch=", "a list (a tuple is fine) is outside"),
        (("grid=rows", "grid=round(rows)"), "launch=", "a spec cannot call `round`"),
        (("grid=rows", "grid=rows.bit_length()"), "launch=", "cannot use `.bit_length` of int"),
        (("grid=rows", "grid=(1, 1, 1, rows)"), "launch=", "a grid has one to three axes, got 4"),
        (("grid=rows", "grid=1 if rows else 2"), "launch=", "a condition must be bool, not int"),
        (("grid=rows", "grid=2**rows"), "launch=", "exponent must be a constant"),
        (("grid=rows", "grids=rows"), "launch=", "Launch: missing a required"),
        (("block=self.width", "block=(64, 32)"), "launch=", "1 to 1024 threads, not 2048"),
        (statement("for i in (1, 2): pass"), "for i", "a loop is outside the Python subset"),
        (statement("rows = rows + 1"), "rows = rows", "CUDA gets `rows` as the call binds it"),
        (statement("if rows > 1: n = 1\nm = n"), "m = n", "`n` is not assigned on every path"),
        (statement("t = f32 if rows > 1 else f16"), "t = f32", "only numbers may differ"),
        (statement("n = rows\n" + "n = n + n\n" * 40 + "pass"), "n = n + n", "limit of 2000"),
        (member("def f(self): return self.f()\n" + prop("g", "self.f()")), "def f", "recursion"),
        (member(prop("a", "self.b") + "\n" + prop("b", "self.a")), "def b", "a -> b -> a"),
        (member("name: str = 'x'"), "name: str", "the type must be Dim, int, float"),
        (member("gain: float = 'x'"), "gain:", "'x' is not a constant of type float"),
        (member("n: int = attrs.field(converter=int)"), "n: int", "must be a plain public field"),
        (member("double: int = 0"), "double:", "`double` is a reserved word of CUDA C++"),
        (member("y1: int = 0"), "y1:", "`y1` is a function or type of CUDA C++"),
        (member(prop("half", "2")), "def half", "`half` is a function or type of CUDA C++"),
        (member("def __attrs_post_init__(self): pass"), "post_init", "check fields with a @rule"),
        (member("def __init__(self): pass"), "__init__", "cannot run `__init__`"),
        (("Dim = 4", "Dim = attrs.field(alias='w')"), "alias", "cannot have an alias"),
        (("Dim = 4", "Dim = attrs.field(alias='w', default=4)"), "alias", "name it `w`"),
        (member("n: '1 / 0' = 1"), "class Scale", "an annotation cannot be evaluated"),
        (("class Scale", "class Lambda"), "class Lambda", "Python cannot import lambda.py"),
        (("grid=rows", "overlap=True, grid=rows"), "launch=", "must call mirgen::wait_for_prev"),
        (member("größe: int = 0"), "größe", "must be ASCII"),
        (member("x: int = 0"), "x=In", "`x` would mean two things in the CUDA text"),
        (member("@rule\ndef ok(self): return 1"), "def ok", "a rule must be bool, not int"),
        (("rows: Dim", "rows: Dim, k: Dim"), "def run", "`k` cannot be inferred"),
        (("rows: Dim", "rows: Dim, k: Dim | None = None"), "def run", "if k is None: k = ..."),
        (("rows: Dim", "rows: Dim, stream: int"), "def run", "the generated Python uses `stream`"),
        (("rows: Dim", "rows"), "def run", "got no annotation"),
        (("y=Out(f32", "y=Out(SameAs('z')"), "y=Out", "there is no buffer `z`"),
        (("y=Out(f32", "y=Out(SameAs('y')"), "y=Out", "SameAs goes in a circle, y -> y"),
        (("y=Out(f32,", "y=Out("), "y=Out", "the first argument of `y` must be a dtype, not int"),
        (("self.width),\n            l", "self.width, align=3),\n l"), "y=Out", "a power of two"),
        (("launch=", "k=rows, launch="), "return Kernel", "A scalar is a parameter of the method"),
        (("@attrs.frozen(kw_only=True)", ""), "@family", "needs @attrs.frozen(kw_only=True)"),
        (("@kernel", ""), "class Scale", "Scale has no @kernel method"),
        (("scale.cu.j2", "scael.cu.j2"), "class Scale", "Did you mean `scale.cu.j2`?"),
        (("width: Dim = 4", "width: Dim = four"), "four", "NameError: name 'four' is not defined"),
        (("class Scale:", "class Scale"), "class Scale", "SyntaxError"),
        (("width: Dim", "width: Dimm"), "Dimm", "Did you mean `Dim`?"),
        (("x=In", "lambda=In"), "lambda=In", "`lambda` is a keyword of Python, so choose another"),
        (("block=self.width", "block=32 * 33"), "launch=", "not 1056: let a thread take several"),
        (("Dim = 4", "Dim = 2000"), "launch=", "not 2000 as in the example 'default'"),
        (member("def run(self): pass"), "def run", "`run` is defined twice, and Python drops"),
        (("launch=", "k=Scalar(i32, rows / 2), launch="), "k=", "use `//` or `ceil_div`"),
        (("launch=", "k=Stride(i32, 'xx'), launch="), "k=", "no buffer `xx`. Did you mean `x`?"),
        (("launch=", "rows=Scalar(i32, rows), launch="), "rows=", "would mean two things"),
        (("rows: Dim", "rows: Dim, n: typing.Annotated[int, SizeOf('z')]"), "def", "no buffer `z`"),
        (("@kernel", "@kernel(function='f')"), "def run", "so the family needs `source`"),
    ],
)
def test_a_mistake_in_a_spec(sandbox, edit, line, message):
    assert edit[0] in SCALE_SPEC
    first, quoted = failure(sandbox.scale(SCALE_SPEC.replace(*edit))).split("\n")[:2]
    file, number, text = first.split(":", 2)
    assert message in text
    assert line in quoted
    assert (sandbox.root / file).read_text().split("\n")[int(number) - 1].strip() == quoted.strip()


@pytest.mark.parametrize(
    ("template", "start"),
    [
        (
            SCALE_TEMPLATE.replace("2 *", "{{ width }} *"),
            "templates/scale.cu.j2:3: 'width' is undefined. jinja2 knows only `kernel` and `dtype`",
        ),
        (
            SCALE_TEMPLATE.replace("run", "ran"),
            "templates/scale.cu.j2:1: Scale has no kernel `ran`. Did you mean `run`?",
        ),
        (
            "#if width == 4\n#endif\n" + SCALE_TEMPLATE,
            "templates/scale.cu.j2:1: the preprocessor would read `width` as 0",
        ),
        (
            SCALE_TEMPLATE.replace("2 *", "{{ 2 if dtype.x == 'float32' else 3 }} *"),
            "templates/scale.cu.j2:3: ValueError: 'float32' is not one of the dtypes",
        ),
        (SCALE_TEMPLATE * 2, "templates/scale.cu.j2:5: `run` already has a body"),
        ("\n{% kernel run %}", "templates/scale.cu.j2:2: jinja2 cannot read this"),
        (
            "const int pairs[2][2] = {{1, 2}, {3, 4}};\n" + SCALE_TEMPLATE,
            "templates/scale.cu.j2:1: jinja2 cannot read this: unexpected '}'. If the braces",
        ),
        (
            "const float one[1][1] = {{1}};\n" + SCALE_TEMPLATE,
            "templates/scale.cu.j2:1: jinja2 cannot read this: these `{{ }}` hold only numbers",
        ),
        (
            '#include "mirgen/reduction.cuh"\n' + SCALE_TEMPLATE,
            "templates/scale.cu.j2:1: mirgen has no such header. Did you mean `mirgen/reduce.cuh`?",
        ),
        ("", "specs/scale.py:8: scale.cu.j2 has no body for this kernel"),
    ],
)
def test_a_mistake_in_a_template(sandbox, template, start):
    assert failure(sandbox.scale(template=template)).startswith(start)


@pytest.mark.parametrize(
    ("text", "later"),
    [
        ("#define S(x) {#x}", ""),
        ("#define S(x) {#x}", "{# note #}"),
        ("#define S(x, y) {#x, #y}", "// ends with #}"),
        ('const char* form = "{#%d";', "{#- note -#}"),
        *((f"int a[1][2] = {{{{{inside}}}}};", "") for inside in ("v", "0.f", "true", "v, w")),
        *((f"T a[1][1] = {{{{{inside}}}}};", "") for inside in ("'c'", "(v, w)", "range", " v ")),
    ],
)
def test_braces_of_c_are_never_taken_for_jinja2_s(sandbox, text, later):
    first = failure(sandbox.scale(template=f"\n{text}\n{SCALE_TEMPLATE}{later}")).split("\n")[0]
    assert first.startswith("templates/scale.cu.j2:2: ")
    assert "If the braces are C++, put a space after the first" in first
    assert "without braces" not in first or " v " in text


def test_jinja2_s_own_braces_still_work(sandbox):
    top = '{#note#}{% raw %}#define S(x) {#x}{% endraw %}\n\n{{ "{{" }}{{ "a" * 2 }} {# {{1}} #}\n'
    sandbox.scale(template=top + SCALE_TEMPLATE).build()
    assert b"#define S(x) {#x}\n" in (text := sandbox.files()["scale.cu"]) and b"{{aa" in text


def test_all_problems_come_at_once(sandbox):
    sandbox.scale(SCALE_SPEC.replace(*member(prop("a", "zzz"))).replace("grid=rows", "grid=no"))
    (sandbox.root / "specs/latin.py").write_bytes("\n# café\n".encode("latin-1"))
    assert [line for line in failure(sandbox).split("\n") if line.startswith("specs")] == [
        "specs/latin.py:2: this file is not UTF-8: save it as UTF-8",
        "specs/scale.py:7: unknown name `zzz`.",
        "specs/scale.py:14: unknown name `no`.",
    ]


def test_every_undefined_template_variable_is_named(sandbox):
    template = SCALE_TEMPLATE.replace("* width", "* {{ width }}").replace("2 *", "{{ gain }} *")
    starts = [line[:46] for line in failure(sandbox.scale(template=template)).split("\n")[::2]]
    assert starts == [
        "templates/scale.cu.j2:2: 'width' is undefined.",
        "templates/scale.cu.j2:3: 'gain' is undefined. ",
    ]


CHAIN = "\n".join(prop(f"p{i}", f"self.p{i + 1}") for i in range(2000)) + "\n" + prop("p2000", "1")
ABSURD = {
    "brackets": ("grid=rows", f"grid={'(' * 5000}rows{')' * 5000}"),
    "a long sum": ("grid=rows", "grid=rows" + " + 1" * 100_000),
    "a shorter sum": ("grid=rows", "grid=rows" + " + 1" * 700),
    "signs": ("grid=rows", f"grid={'-' * 100_000}rows"),
    "branches": statement("if rows == 0: n = 0\n" + "elif rows == 1: n = 1\n" * 300 + "pass"),
    "properties": member(CHAIN),
    "doubling properties": member(
        "\n".join(prop(f"p{i}", f"self.p{i - 1} + self.p{i - 1}" if i else "1") for i in range(29))
    ),
    "a doubling helper": member(
        "def f0(self): return 1\n"
        + "".join(f"def f{i + 1}(self): return self.f{i}() + self.f{i}()\n" for i in range(60))
        + prop("g", "self.f60()")
    ),
}


@pytest.mark.parametrize("kind", ABSURD)
def test_absurd_nesting_in_a_spec_is_refused_at_a_stated_limit(sandbox, kind):
    message = failure(sandbox.scale(SCALE_SPEC.replace(*ABSURD[kind])))
    assert re.match(r"specs/scale\.py.*limit (of|is) \d+", message) and len(message) < 20_000


def test_absurd_nesting_in_a_template_is_refused_at_a_stated_limit(sandbox):
    for start, end in (("{% if 1 %}", "{% endif %}"), ("{% for i in [1] %}", "{% endfor %}")):
        for depth in (150, 5000):
            assert "whose limit is" in failure(sandbox.scale(template=start * depth + end * depth))
    for number in range(200):
        sandbox.write(f"templates/{number}.cuh", f'#include "{number + 1}.cuh"')
    assert "limit of 100 nested includes" in failure(sandbox.scale(template='#include "0.cuh"'))


def test_two_families_of_one_name(sandbox):
    sandbox.scale().write("specs/again.py", (sandbox.root / "specs/scale.py").read_text())
    assert "scale.py, which is taken by Scale of again.py" in failure(sandbox)


def test_an_example_that_breaks_a_rule(sandbox):
    spec = SCALE_SPEC.replace(*member("@rule\ndef even(self): return self.width % 2 == 0"))
    sandbox.scale(spec + "EXAMPLES = {'odd': Scale(width=3)}")
    assert failure(sandbox) == "specs/scale.py: the example 'odd': it breaks the rule even"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[tool.mirgen]\n", 'needs package = "my_kernels"'),
        ("[tool.mirgen]\npackage = 'a-b'\n", "got 'a-b'"),
        ("[tool.mirgen]\npackage = 'a'\nspec = 's'\n", "no setting `spec`. Did you mean `specs`?"),
        ("[tool.mirgen]\npackage = 'a'\nspecs = 's'\n", "s, does not exist"),
        ("[tool.mirgen]\npackage = 'a'\n", "no file here has a @family class"),
        ("[tool.mirgen\n", "this is not valid TOML"),
        ("tool = 1\n", "found no pyproject.toml with a [tool.mirgen] table"),
        ("[[tool.mirgen]]\n", "pyproject.toml: tool.mirgen must be one table"),
        pytest.param("a = " + "[" * 5000, "this is not valid TOML", id="deep"),
        ("[project]\n", "found no pyproject.toml with a [tool.mirgen] table"),
    ],
)
def test_a_mistake_in_the_configuration(sandbox, text, message):
    assert message in failure(sandbox.write("pyproject.toml", text))


def test_a_spec_that_divides_by_zero_is_refused_when_it_is_used(sandbox):
    spec = SCALE_SPEC.replace(*member("@rule\ndef ok(self): return 1 // (self.width - 1) >= 0"))
    with pytest.raises(mirgen.ArgumentError, match=r"Scale\(width=1\): the spec fails on these"):
        sandbox.scale(spec).load().Scale(width=1)


def test_an_enum_s_value_serves_in_a_default_and_an_example(sandbox):
    style = "class Style(enum.StrEnum):\n    NEOX = 'neox'\n    GPTJ = 'gptj'\n"
    spec = style + SCALE_SPEC.replace(*member("style: Style = 'neox'"))
    package = sandbox.scale(spec + "EXAMPLES = {'j': Scale(style='gptj')}").load()
    assert package.Scale().style is package.Style.NEOX
    assert package.Scale.examples()["j"].style is package.Style.GPTJ
    sandbox.scale(spec + "EXAMPLES = {'j': Scale(style='other')}")
    assert "'other' is not a constant of type Style" in failure(sandbox)
