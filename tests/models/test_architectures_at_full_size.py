"""Four random layers of each published model are as exact as Transformers in bf16."""

import copy

import numpy as np
import pytest

from mirgen.models.architectures import describe
from mirgen.models.assembly import assemble
from tests.models.published import PUBLISHED
from tests.models.twins import CONFIGS, error, our_logits, their_logits, twin

CHUNK, STEPS = 64, 36


def check(values, place, random):
    """The tokens that are compared all lie past the window."""
    from mirgen.integrations.transformers.borrowing import Borrowed

    architecture, last = describe(values), CHUNK + STEPS
    model = twin(values | {"experts_implementation": "eager"}, place)
    length = max(block.window or 100 for block in architecture.blocks) + last + 41
    ids = random.integers(architecture.vocabulary, size=length)
    parts = assemble(architecture, Borrowed(architecture, dict(model.named_modules())))
    ours, rough = (
        our_logits(parts, ids, [length - last, CHUNK], last),
        their_logits(model, ids, last),
    )
    del parts
    exact = their_logits(model.float(), ids, last)
    # A token whose choice of experts was changed by rounding stands out in either.
    by_token = np.array([[*map(error, each, exact)] for each in (ours, rough)])
    found = {
        "all": np.sqrt((by_token**2).mean(1)),
        "the prompt's median": np.median(by_token[:, :CHUNK], 1),
        "the steps' median": np.median(by_token[:, CHUNK:], 1),
    }
    print(f"ours and bf16's errors, beside logits of {exact.std():.2f}: {found}")
    assert all(one <= 1.5 * other for one, other in found.values()), by_token.round(3).tolist()


@pytest.mark.gpu
@pytest.mark.parametrize("name", PUBLISHED)
def test_full_size(cuda_torch, random, name):
    pytest.importorskip("transformers")
    if cuda_torch.cuda.mem_get_info()[0] < 2**35 * (1.5 if "Mixtral" in name else 0.75):
        pytest.skip("needs more GPU memory")
    values = copy.deepcopy(PUBLISHED[name])
    text = values.get("text_config", values)
    text |= {"num_hidden_layers": 4, "sliding_window_pattern": 2}
    text.pop("layer_types", None)
    if text is not values:
        values = CONFIGS["gemma3"] | values
    try:
        check(values, "cuda", random)
    finally:
        cuda_torch.cuda.empty_cache()
