"""A checkpoint's head is right or refused, whatever else it holds and whatever is installed."""

import importlib
import json
import sys

import numpy as np
import pytest
from safetensors.numpy import save_file

import mirgen
from mirgen.integrations.checkpoints import Checkpoint
from mirgen.testing import assert_same_bits
from tests.head.common import COLUMNS, ROWS
from tests.kernels.data import normal
from tests.projects import python

TABLE = "model.embed_tokens"
UNTIED, TIED = {"tie_word_embeddings": False}, {"tie_word_embeddings": True}
OWN_CODE = {"auto_map": {"AutoModelForCausalLM": "modeling_mine.MineForCausalLM"}}


@pytest.fixture
def make(emulator, random, tmp_path):
    """Write layers, each given as a name, or a name and a shape. `a.bias` is a bias."""

    def write(*layers, **config):
        tensors.clear()
        for layer in layers:
            name, *shape = (layer,) if isinstance(layer, str) else layer
            if name.endswith("bias"):
                tensors[name] = normal(random, shape or ROWS)
            else:
                tensors[f"{name}.weight"] = normal(random, shape or (ROWS, COLUMNS))
        save_file(tensors, tmp_path / "model.safetensors")
        (tmp_path / "config.json").write_text(json.dumps(config))
        return Checkpoint(tmp_path)

    tensors = write.tensors = {}
    return write


@pytest.fixture(params=["everything", "no torch", "no transformers"])
def installed(request, monkeypatch):
    if request.param == "no transformers":
        monkeypatch.setitem(sys.modules, "transformers", None)
    else:
        request.getfixturevalue("transformers")
    if request.param == "no torch":
        monkeypatch.setitem(sys.modules, "mirgen.integrations.checkpoints.trial", None)
    return request.param


def scaling(checkpoint, **options):
    found = checkpoint._head_arguments(None, options)
    return pytest.approx((found["logit_scale"], found["softcap"]))


DRAFT = ["draft.lm_head", "draft.lm_head.bias"]


@pytest.mark.parametrize(
    ("layers", "config", "head", "bias"),
    [
        ([TABLE, "lm_head", *DRAFT], {}, "lm_head", None),
        ([TABLE, "lm_head", "lm_head.bias", *DRAFT], {}, "lm_head", "lm_head.bias"),
        ([TABLE, "lm_head", "head", "head.bias", "output.bias"], {}, "lm_head", None),
        ([TABLE, *DRAFT], TIED, TABLE, None),
        ([TABLE, "draft.lm_head.bias"], {}, TABLE, None),
        ([TABLE, "draft.embed_tokens", *DRAFT, "lm_head.bias"], {}, TABLE, "lm_head.bias"),
        ([TABLE, ("visual.head", 10, COLUMNS)], {}, TABLE, None),
    ],
)
def test_a_head_takes_only_its_own_weight_and_bias(make, layers, config, head, bias):
    checkpoint, x = make(*layers, **config), np.zeros(COLUMNS, "bfloat16")
    assert (checkpoint.embedding_name, checkpoint.head_name) == (TABLE, head)
    expected = make.tensors.get(bias, np.zeros(ROWS, "bfloat16"))
    assert np.array_equal(checkpoint.output_head().logits(x), expected)


@pytest.mark.parametrize(
    ("table", "others", "config"),
    [
        (
            "thinker.model.embed_tokens",
            [
                "thinker.lm_head",
                ("talker.model.embed_tokens", 40, 64),
                ("talker.codec_head", 40, 64),
            ],
            {"model_type": "qwen2_5_omni"},
        ),
        ("b.embed_tokens", ["b.lm_head", "a.embed_tokens"], {}),
        ("b.text.embed_tokens", ["lm_head", ("a.embed_tokens", 40, 64)], {}),
        ("b.embed_tokens", ["lm_head", ("a.embed_tokens", ROWS, 32)], {}),
        ("b.embed_tokens", [("a.embed_tokens", 400, 64)], {"text_config": {"vocab_size": ROWS}}),
        (
            "b.embed_tokens",
            ["b.lm_head", ("a.embed_tokens", 40, 64), ("a.lm_head", 40, 64)],
            {"thinker_config": {"text_config": {"vocab_size": ROWS}}},
        ),
        ("model.decoder.embed_tokens", ["lm_head", "model.encoder.embed_tokens"], {}),
    ],
)
def test_the_embedding_belongs_to_the_head(make, table, others, config):
    assert make(table, *others, **config).embedding_name == table


@pytest.mark.parametrize(
    ("layers", "config", "message"),
    [
        (["a.wte", "b.wte"], {}, r"embedding of .* may be a\.wte or b\.wte"),
        (["a.wte", "b.wte", "a.lm_head", "b.lm_head"], {}, r"may be a\.lm_head or b\.lm_head"),
        ([TABLE, *DRAFT], {}, r"draft\.lm_head\.weight of .* may belong to a head"),
        ([TABLE, *DRAFT], UNTIED, r"not tied, and there is no lm_head but draft\.lm_head"),
    ],
)
def test_nothing_is_guessed(make, layers, config, message):
    checkpoint = make(*layers, **config)
    with pytest.raises(mirgen.FileError, match=message):
        checkpoint.output_head()
    assert_same_bits(checkpoint.weight(layers[0]), make.tensors[f"{layers[0]}.weight"])


def test_an_embedding_may_have_more_rows_than_the_head(make):
    checkpoint = make((TABLE, ROWS + 8, COLUMNS), "lm_head", vocab_size=ROWS)
    assert checkpoint.weight(checkpoint.embedding_name).shape == (ROWS + 8, COLUMNS)
    assert checkpoint.output_head().output_features == ROWS
    with pytest.raises(mirgen.FileError, match="its vocab_size is 301, but model"):
        make((TABLE, ROWS - 1, COLUMNS), "lm_head", vocab_size=ROWS).weight(TABLE)


@pytest.mark.parametrize(
    "config",
    [
        {"model_type": "llava", **TIED, "text_config": UNTIED},
        {"model_type": "llava", **UNTIED, "text_config": TIED},
        {"model_type": "gemma3", "text_config": {}},
        {"thinker_config": {**TIED, "text_config": UNTIED}},
    ],
)
def test_any_level_can_tie_the_head(make, installed, config):
    assert make(f"language_model.{TABLE}", **config).head_name == f"language_model.{TABLE}"


def test_an_absent_tie_has_its_default(make, transformers):
    with pytest.raises(mirgen.FileError, match="llama's default is that the head is not tied"):
        make(TABLE, model_type="llama").output_head()


@pytest.mark.parametrize(
    ("config", "expected", "argument"),
    [
        ({"model_type": "gemma2"}, (1, 30), "softcap"),
        ({"model_type": "cohere"}, (0.0625, None), "logit_scale"),
        ({"model_type": "nanochat"}, (1, 15), "softcap"),
        ({"model_type": "minicpm3", "hidden_size": 64}, (4, None), "logit_scale"),
        # Transformers builds no such model, since its heads do not divide the width.
        ({"model_type": "gemma2", "hidden_size": 64, "num_attention_heads": 3}, (1, 30), "softcap"),
    ],
)
def test_an_absent_key_has_its_default(make, installed, config, expected, argument):
    checkpoint = make(TABLE, **config | TIED)
    if installed != "no transformers":
        assert scaling(checkpoint) == expected
        return
    with pytest.raises(mirgen.FileError, match=f"install transformers, or pass {argument}="):
        checkpoint.output_head()
    assert 7 in scaling(checkpoint, **{argument: 7}).expected
    assert checkpoint.weight(checkpoint.head_name).shape == (ROWS, COLUMNS)


def test_sampling_has_the_default(make, transformers):
    def draw(head):
        x, generator = make.tensors[f"{TABLE}.weight"][:9], np.array([1, 0])
        return head.sample(x, temperature=4, generator=generator).tolist()

    head = make(TABLE, model_type="gemma2").output_head()
    capped, plain = (
        mirgen.ops.OutputHead(make.tensors[f"{TABLE}.weight"], softcap=cap) for cap in (30, None)
    )
    assert draw(head) == draw(capped) != draw(plain)


CAPTIONER = {
    "model_type": "vision-encoder-decoder",
    "encoder": {"model_type": "vit"},
    "decoder": {"model_type": "gpt2", "add_cross_attention": True},
}
PHI3 = {"model_type": "phi3", "auto_map": {"AutoModelForCausalLM": "modeling_phi3.Phi3ForCausalLM"}}


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({"model_type": "llama"}, (1, None)),
        ({"model_type": "granite"}, (1, None)),
        ({"model_type": "granite", "logits_scaling": 8}, (0.125, None)),
        ({"model_type": "gemma2", "final_logit_softcapping": None}, (1, None)),
        ({"model_type": "minicpm3", "hidden_size": 64, "dim_model_base": 16}, (0.25, None)),
        # LLaVA's code takes only the body of its language model, and caps nothing.
        ({"model_type": "llava", "text_config": {"model_type": "gemma2"}}, (1, None)),
        (PHI3, (1, None)),
        (CAPTIONER, (1, None)),
        ({"logit_scale": 0.5, "logits_soft_cap": 9, "attn_logit_softcapping": 50}, (0.5, 9)),
    ],
)
def test_what_needs_no_default_opens_anywhere(make, installed, config, expected):
    assert scaling(make(TABLE, "lm_head", **config)) == expected


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"model_type": "minicpm", "dim_model_base": 256, **OWN_CODE}, "has its own code"),
        ({"model_type": "llama", **OWN_CODE}, "modeling_mine.MineForCausalLM, which is never run"),
        ({"model_type": "llava", "text_config": OWN_CODE}, "has its own code"),
        ({"model_type": "unheard_of"}, "unheard_of"),
        ({"dim_model_base": 256}, "sets dim_model_base"),
        ({"mup_output_alpha": 2.2}, "sets mup_output_alpha"),
        ({"architectures": ["CohereForCausalLM"]}, "leaves out logit_scale"),
    ],
)
def test_an_unknown_head_needs_the_caller_s_word(make, installed, config, cause):
    checkpoint = make(TABLE, "lm_head", **config)
    with pytest.raises(mirgen.FileError, match=f"{cause}.*pass logit_scale="):
        checkpoint.output_head()
    assert scaling(checkpoint, logit_scale=0.5) == (0.5, None)


@pytest.mark.parametrize("installed", ["no transformers"], indirect=True)
def test_a_new_type_opens_if_its_config_is_whole(make, installed):
    config = {"model_type": "unheard_of", "transformers_version": "5.99.0", "logit_scale": 2}
    assert scaling(make(TABLE, **config)) == (2, None)


@pytest.mark.parametrize(
    ("layers", "config"),
    [
        ([], {"model_type": "baichuan", **OWN_CODE}),
        ([], {"model_type": "bailing_moe", "norm_head": True, **OWN_CODE}),
        ([], {"model_type": "chameleon", "vocabulary_map": {"IMGIMGAZ": 7, "<image>": 8}}),
        ([], {"model_type": "roberta"}),
        (["lm_head.dense"], {}),
        (["final_logits_bias"], {}),
    ],
)
def test_a_head_that_is_no_plain_product(make, installed, layers, config):
    checkpoint = make(TABLE, "lm_head", *layers, **config)
    for options in ({}, {"logit_scale": 1, "softcap": None}):
        with pytest.raises(mirgen.FileError, match="is not a plain product"):
            checkpoint.output_head(**options)
    assert checkpoint.weight("lm_head").shape == (ROWS, COLUMNS)


HEADS = {
    "scaled": (lambda head, x: head(x) / 3, (1 / 3, None)),
    "scaled_first": (lambda head, x: head(x * 0.25), (0.25, None)),
    "capped": (lambda head, x: 500 * (head(x).float() * 2 / 500).tanh(), (2, 500)),
    "by_its_width": (lambda head, x: head(x) / x.shape[-1], None),
    "unit_rows": (lambda head, x: x @ (head.weight / head.weight.norm(dim=1)[:, None]).T, None),
    "unit_input": (lambda head, x: head(x / x.norm(dim=-1, keepdim=True)), None),
    "clamped": (lambda head, x: head(x).clamp(-30, 30), None),
    "sliced": (lambda head, x: head(x)[..., :-1], None),
    "negated": (lambda head, x: -head(x), None),
}


@pytest.mark.parametrize("name", HEADS)
def test_a_model_that_no_list_knows(make, torch, transformers, name):
    compute, expected = HEADS[name]

    class Config(transformers.LlamaConfig):
        model_type = f"test_{name}"

    class Model(transformers.LlamaForCausalLM):
        config_class = Config

        def forward(self, input_ids, **_):
            logits = compute(self.lm_head, self.model(input_ids).last_hidden_state)
            return transformers.modeling_outputs.CausalLMOutput(logits=logits)

    transformers.AutoConfig.register(Config.model_type, Config)
    transformers.AutoModelForCausalLM.register(Config, Model)
    checkpoint = make(TABLE, "lm_head", model_type=Config.model_type, num_hidden_layers=1)
    state = torch.get_rng_state()
    if expected:
        with torch.inference_mode(), torch.autocast("cpu"):
            assert scaling(checkpoint) == expected
    else:
        with pytest.raises(mirgen.FileError, match="Transformers' Model computes something else"):
            checkpoint.output_head()
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.slow
def test_transformers_really_without_pytorch(make, transformers, tmp_path):
    make(TABLE, model_type="cohere")
    script = (
        "import sys; sys.modules['torch'] = None\n"
        "import mirgen; from mirgen.integrations.checkpoints import Checkpoint\n"
        "with mirgen.emulate():\n"
        "    print(Checkpoint(sys.argv[1])._head_arguments(None, {})['logit_scale'])"
    )
    result = python("-c", script, tmp_path)
    assert result.stdout == "0.0625\n", result.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    "kind",
    "cohere2 falcon_h1 gemma2 gemma3 gpt2 gptj granite hyperclovax llava mamba minicpm3 mllama "  # noqa: SIM905
    "nanochat opt paligemma phi recurrent_gemma".split(),
)
def test_a_saved_model_gives_its_own_logits(transformers, kind):
    sweep = importlib.import_module("tests.integrations.sweep")
    for tied in (True, False):
        assert sweep.verdicts(kind, unusual=True, tied=tied) == ["right"] * 3
