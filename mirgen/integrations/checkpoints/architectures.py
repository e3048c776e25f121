"""Which keys of config.json each model's head reads, for where its code cannot be run.

It holds no defaults, and follows Transformers 5.27. `tests.integrations.sweep` checks it.
"""

import re
from collections.abc import Callable
from typing import Any, Protocol

import attrs

_CAP = "final_logit_softcapping"


class Keys(Protocol):
    """The values of a config."""

    def optional(self, name: str) -> Any:
        """Return a number or None, for a key whose default changes nothing."""

    def needed(self, name: str) -> Any:
        """Return a number or None, and refuse if the key is absent and its default unknown."""

    def flag(self, name: str) -> Any:
        """Return whatever the file has."""


@attrs.frozen
class Rule:
    """How a head's two arguments follow from a config."""

    logit_scale: Callable[[Keys], float] = lambda _: 1
    softcap: Callable[[Keys], float | None] = lambda _: None


def _t5_scale(keys: Keys) -> float:
    scales = keys.flag("scale_decoder_outputs")
    scales = keys.flag("tie_word_embeddings") is not False if scales is None else scales
    return float(keys.needed("d_model") ** -0.5) if scales else 1


def _minicpm_scale(keys: Keys) -> float:
    base = keys.needed("dim_model_base")
    return float(base / keys.needed("hidden_size")) if base else 1


def _paligemma_softcap(keys: Keys) -> Any:
    return (keys.needed if keys.flag("model_type") == "gemma2" else keys.optional)(_CAP)


_GROUPS = {
    "beam diffusion_gemma gemma2 gemma3n gemma3n_text inkling2 inkling2_loop inkling2_loop_text "
    "inkling2_text mistral_large4 nanochat t5gemma vaultgemma": Rule(
        softcap=lambda keys: keys.needed(_CAP)
    ),
    "gemma3_text gemma4 gemma4_text gemma4_unified gemma4_unified_text t5gemma2": Rule(
        softcap=lambda keys: keys.optional(_CAP)
    ),
    "paligemma": Rule(softcap=_paligemma_softcap),
    "recurrent_gemma": Rule(softcap=lambda keys: keys.needed("logits_soft_cap")),
    "xlstm": Rule(softcap=lambda keys: keys.needed("output_logit_soft_cap")),
    "muse_glimmer muse_spark": Rule(
        lambda keys: keys.needed("output_multiplier") or 1, lambda keys: keys.needed(_CAP)
    ),
    "aya_vision cohere cohere2 cohere2_moe": Rule(lambda keys: keys.needed("logit_scale") or 1),
    "cohere_compass cohere_compass_text": Rule(lambda keys: keys.optional("logit_scale") or 1),
    "falcon_h1": Rule(lambda keys: keys.optional("lm_head_multiplier") or 1),
    "granite granite4_vision granite_speech granite_speech_plus granite_swa granitemoe "
    "granitemoe_swa granitemoehybrid granitemoeshared llava_next": Rule(
        lambda keys: 1 / (keys.optional("logits_scaling") or 1)
    ),
    "granite_docling": Rule(lambda keys: 1 / (keys.needed("logits_scaling") or 1)),
    "hyperclovax hyperclovax_vision_v2": Rule(lambda keys: keys.optional("logits_scaling") or 1),
    "minicpm3": Rule(_minicpm_scale),
    "t5": Rule(_t5_scale),
}
RULES = {kind: rule for kinds, rule in _GROUPS.items() for kind in kinds.split()}
"""The types whose logits are scaled or capped."""


def _kinds(text: str) -> frozenset[str]:
    return frozenset(text.split())


DELEGATING = _kinds("""
    blip-2 encoder-decoder instructblip instructblipvideo speech-encoder-decoder
    vision-encoder-decoder
""")
"""The types whose logits are those of whichever language model they hold."""

UNSURE = _kinds("""
    fsmt gemma4_assistant gemma4_unified_assistant inkling_mm_model inkling_text longt5 pi0 pi05
    pix2struct pop2piano prophetnet switch_transformers udop umt5 vibevoice
""")
"""The types of which only their code can tell."""

OTHER = _kinds("""
    albert baichuan bart bert big_bird bigbird_pegasus blenderbot blenderbot-small blip camembert
    chameleon convbert data2vec-text deberta deberta-v2 dia distilbert dory electra ernie esm esmc
    fnet gte ibert jina_embeddings_v3 layoutlm led longformer luke marian mbart megatron-bert
    mobilebert modernbert modernbert-decoder modernvbert mpnet mra musicgen musicgen_melody mvp
    neomme nomic_bert nystromformer pegasus perceiver plbart reformer rembert roberta
    roberta-prelayernorm roc_bert roformer squeezebert tapas ultrabert ultravbert xlm-roberta
    xlm-roberta-xl xmod yoso
""")
"""The types whose head is no plain product. Baichuan's own code normalizes its rows."""

PLAIN = _kinds("""
    afmoe apertus apertus1p5 apertus1p5_text arcee aria aria_text audioflamingo3 axk1 axk2
    bailing_hybrid bamba bert-generation biogpt bitnet bloom blt canary codegen cohere2_vision
    cohere_asr cohere_asr_v2 cosmos3_edge cosmos3_omni cpmant ctrl cwm dbrx deepseek_ocr2
    deepseek_v2 deepseek_v3 deepseek_v32 deepseek_v4 deepseek_vl deepseek_vl_hybrid diffllama doge
    dots1 dots3_note dots3_note_text emu3 ergo ernie4_5 ernie4_5_moe ernie4_5_vl_moe eurobert evolla
    exaone exaone4 exaone4_5 exaone_moe falcon falcon_mamba fast_vlm flaubert flex_olmo flint
    florence2 fun_asr_nano funnel fuyu gemma gemma3 git glm glm4 glm46v glm4_moe glm4_moe_lite glm4v
    glm4v_moe glm5_next glm_moe_dsa glm_ocr glmasr glmga got_ocr2 gpt-sw3 gpt2 gpt_bigcode gpt_neo
    gpt_neox gpt_neox_japanese gpt_oss gptj helium hrm_text hunyuan_v1_dense hunyuan_v1_moe
    hunyuan_vl hy_v3 hy_v4 hy_v4_vl idefics idefics2 idefics3 internlm3 internvl iquestcoder jais2
    jamba janus jetmoe kimi_k25 kimi_linear kolibri1 kolibri1_1 kosmos-2 kosmos-2.5
    kyutai_speech_to_text laguna lara_mini lfm2 lfm2_moe lfm2_vl lfm3 lfm3_vl lighton_ocr llama
    llama4 llama4_text llava llava_next_video llava_onevision llava_onevision1_5 longcat_flash
    m2m_100 mamba mamba2 mellum mimo_v2_flash minicpm5_moe minicpm_ocr minicpmv4_6 minicpmv4_7
    minimax minimax_m2 minimax_m3_vl minimax_m3_vl_text ministral ministral3 mistral mistral3
    mistral4 mixtral mllama molmo2 molmo3 moonshine moonshine_streaming moshi
    moss_transcribe_diarize mpt mt5 musicflamingo nemo_speechlm nemotron nemotron_h nemotron_h_omni
    nllb-moe olmo olmo2 olmo3 olmo_hybrid olmoe omniasr openai-gpt opt ovis2 ovis2_5 paddleocr_vl
    param2moe pegasus_x perception_lm persimmon phi phi3 phi4_multimodal phimoe pp_chart2table
    pp_formulanet qianfan_ocr qwen2 qwen2_5_omni qwen2_5_omni_thinker qwen2_5_vl qwen2_audio
    qwen2_moe qwen2_vl qwen3 qwen3_5 qwen3_5_moe qwen3_5_moe_text qwen3_5_text qwen3_asr qwen3_moe
    qwen3_next qwen3_omni_moe qwen3_omni_moe_thinker qwen3_vl qwen3_vl_moe qwen4 qwen4_exp
    qwen4_exp_text qwen4_moe qwen4_moe_text qwen4_text rwkv sarvam_mla sarvam_moe seamless_m4t
    seamless_m4t_v2 seed_oss shieldgemma2 smollm3 smolvlm solar_open speech_to_text speecht5
    stablelm starcoder2 step3p7 trocr unlimited_ocr vibevoice_asr video_llama_3 video_llava vipllava
    voxtral voxtral_realtime whisper xglm xlm xlnet youtu zamba zamba2 zaya
""")
"""The types whose logits are the product itself, whatever the config says."""


def rule_of(kind: str | None) -> Rule | None:
    """Return the rule of a `model_type`, if it has one."""
    return Rule() if kind in PLAIN else RULES.get(kind or "")


def kind_of(model_class: str) -> str | None:
    """Return the listed `model_type` that a class is named after, such as `a.Phi3ForCausalLM`."""
    stem = re.sub(r".*\.|(For[A-Z]\w*|(LMHead)?Model)$", "", model_class).lower()
    kinds = (*RULES, *PLAIN, *OTHER, *UNSURE)
    return next((kind for kind in kinds if re.sub("[-_.]", "", kind) == stem), None)
