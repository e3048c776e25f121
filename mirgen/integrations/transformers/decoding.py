"""Transformers' loop for greedy search and sampling, on our decoder.

The host queues each step before it learns whether the one before was the last. That step draws
nothing, and neither the caller's code nor a returned cache sees it.
"""

import math
from typing import Any

import torch
from transformers.generation import (
    EosTokenCriteria,
    GenerateDecoderOnlyOutput,
    LogitsProcessorList,
    MaxLengthCriteria,
)

from mirgen.integrations.transformers.calls import Call
from mirgen.integrations.transformers.loan import Runner
from mirgen.integrations.transformers.rows import PenalizedTop, Rows, Top
from mirgen.integrations.transformers.settings import Need
from mirgen.models.engine import padded
from mirgen.models.head import Best, Logits

_NO_LIMIT = 2**30


class Decoding:
    """One call. `start` shows nothing to the caller, so another loop may still take over.

    Args:
        ranking: The head, and which of its logits settle a token. None takes all.
    """

    def __init__(
        self,
        runner: Runner,
        call: Call,
        config: Any,
        criteria: Any,
        ranking: tuple[Any, Need] | None,
    ) -> None:
        self._call, self._config, self._criteria, self._parts = call, config, criteria, runner.parts
        limits = (each.max_length for each in criteria if type(each) is MaxLengthCriteria)
        limit = min(limits, default=_NO_LIMIT)
        if ranking and ranking[1].penalty and limit > runner.parts.context:
            ranking = None  # The history would not fit.
        self._penalty = penalty = ranking[1].penalty if ranking else None
        self._pads = any(hasattr(each, "eos_token_id") for each in criteria)
        # A row that has ended goes on from its own tokens then, and not from the padding.
        shows_padding = self._pads and call.returns_cache and len(call.ids) > 1
        self._is_plain = (
            bool(ranking and not (config.do_sample or penalty or shows_padding))
            and limit <= runner.parts.context
            and all(type(each) in (MaxLengthCriteria, EosTokenCriteria) for each in criteria)
            and not (self._pads and config._pad_token_tensor is None)
        )
        finish: Any = Logits(runner.parts.head)
        if ranking:
            head, k = ranking[0], min(ranking[1].k, runner.parts.vocabulary)
            finish = Best(head) if self._is_plain else Top(head, k)
            if penalty:
                with runner.working():
                    finish = PenalizedTop(head, k, runner.history(padded(len(call.ids))))
        steps = max(limit - call.ids.shape[1] - 1, 0)
        self.rows = Rows(runner, call, finish, steps, ranking[1] if ranking else None)
        self._kept: dict[str, Any] = {
            name: () if config.return_dict_in_generate and wanted else None
            for name, wanted in (("scores", config.output_scores), ("logits", config.output_logits))
        }

    def start(self) -> None:
        self._first = self.rows.start()

    def run(self, processors: Any, streamer: Any) -> Any:
        """Return what Transformers' loop would."""
        result, first = self._first
        if self._is_plain:
            ids = self._run_plainly(first, streamer)
        else:
            results = result if isinstance(result, tuple) else (result,)
            rest = LogitsProcessorList(each for each in processors if each is not self._penalty)
            ids = self._run_with_pytorch(results, rest, streamer)
        if self._call.returns_cache:
            self.rows.fill_cache(ids.shape[1] - 1)
        if streamer is not None:
            streamer.end()
        if not self._config.return_dict_in_generate:
            return ids
        cache = {self._call.cache_name: self._call.cache}
        return GenerateDecoderOnlyOutput(sequences=ids, **self._kept, **cache)

    def _run_plainly(self, first: torch.Tensor, streamer: Any) -> torch.Tensor:
        """Each step chooses its own tokens, and PyTorch does nothing between them."""
        ending = (each for each in self._criteria if type(each) is EosTokenCriteria)
        ends = {token for each in ending for token in each.eos_token_id.reshape(-1).tolist()}
        pad = int(self._config._pad_token_tensor) if self._pads else 0
        tokens, columns, ended = first.tolist(), [], set[int]()
        step, _ = self.rows.run_ahead(first, None)
        while True:
            columns.append([pad if row in ended else token for row, token in enumerate(tokens)])
            ended.update(row for row, token in enumerate(tokens) if token in ends)
            if streamer is not None:
                streamer.put(torch.tensor(columns[-1], device="cpu"))
            if step is None or len(ended) == len(tokens):
                return torch.cat([self._call.ids, first.new_tensor(columns).T], 1)
            step, tokens = self.rows.run_ahead(None, step)

    def _run_with_pytorch(self, results: Any, processors: Any, streamer: Any) -> torch.Tensor:
        ids, pad = self._call.ids, self._config._pad_token_tensor
        going = ids.new_ones(len(ids), dtype=torch.int64)
        arrived = torch.cuda.Event() if ids.is_cuda else None
        while True:
            tokens = self._choose(ids, results, processors)
            if self._pads:
                tokens = tokens * going + pad * (1 - going)
            ids = torch.cat([ids, tokens[:, None]], 1)
            going = going & ~self._criteria(ids, self._kept["scores"])
            news = torch.stack([tokens, going]).to("cpu", non_blocking=True)
            if arrived:
                arrived.record(torch.cuda.current_stream(ids.device))
            results = self.rows.step(ids) if self.rows.left else None
            if arrived:
                arrived.synchronize()
            if streamer is not None:
                streamer.put(news[0].clone())
            if results is None or not any(news[1].tolist()):
                return ids

    def _choose(self, ids: torch.Tensor, results: Any, processors: Any) -> torch.Tensor:
        logits, *best = results
        if best and not self._config.do_sample:
            return best[0][:, 0]
        if (softcap := self._parts.softcap) and not self._penalty:
            logits = torch.tanh(logits / softcap) * softcap
        if best:
            shape = len(ids), self._parts.vocabulary
            logits = logits.new_full(shape, -math.inf).scatter_(1, best[0], logits)
        scores = processors(ids, logits)
        for name, values in (("scores", scores), ("logits", logits)):
            if self._kept[name] is not None:
                self._kept[name] += (values,)
        if self._config.do_sample:
            return torch.multinomial(scores.softmax(-1), 1)[:, 0]
        return scores.argmax(-1)
