"""Search and scores by CTranslate2, for a model that was exported to it."""

from collections.abc import Iterator, Sequence
from copy import copy
from itertools import groupby
from typing import Any

import numpy as np

from heedful.pipeline.inference.search.beam import Hypothesis
from heedful.pipeline.inference.search.engine import (
    Alignment,
    PairScore,
    Search,
    Seed,
    Translation,
    TranslationEngine,
)
from heedful.pipeline.interchange.ctranslate2_import import Exported
from heedful.pipeline.model import Model
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.utils.arrays import Array

CPU_HYPOTHESES, GPU_HYPOTHESES = 160, 2_560  # in a batch


def engine_of(model: Model) -> TranslationEngine:
    return (ExportedEngine if isinstance(model.network, Exported) else TranslationEngine)(model)


class ExportedEngine(TranslationEngine):
    def __init__(self, model: Model) -> None:
        assert isinstance(model.network, Exported)
        self.model, self.exported, self.max_length = model, model.network, model.max_length
        self._id_of: Any = model.target_vocabulary.tokenizer.token_to_id
        self.translator = self.exported.translator
        self._hypotheses = CPU_HYPOTHESES if model.device.type == "cpu" else GPU_HYPOTHESES

    def search(
        self, sources: Sequence[list[int]], search: Search, seeds: Sequence[Seed] = ()
    ) -> list[list[Translation]]:
        engine = copy(self)
        if search.sample:  # CTranslate2 has one generator for all sentences
            entropy = np.random.SeedSequence([search.seed, *(seeds[0] if seeds else ())])
            engine.translator = self.exported.opened(int(entropy.generate_state(1)[0]) >> 1)
        return TranslationEngine.search(engine, sources, search, seeds)

    def score(
        self, sources: Sequence[list[int]], targets: Sequence[list[int]], *, as_loss: bool = False
    ) -> list[PairScore]:
        # CTranslate2 scores nothing after an empty source, so that gets the unknown token.
        unknown = self.model.vocabulary.tokens([self.model.vocabulary.unk_id])
        results = self.translator.score_batch(
            [self._source(ids) or unknown for ids in sources],
            [self.model.target_vocabulary.tokens(ids[1:-1]) for ids in targets],
            max_batch_size=self._hypotheses // 5,
            max_input_length=0,
        )
        return [PairScore(sum(each.log_probs), len(each.log_probs)) for each in results]

    def align(self, source: list[int], target: list[int]) -> Alignment:
        raise InputError(
            f"attention= does not apply to the CTranslate2 export {self.model.origin}, which gives "
            "only a part of the weights. Use the model that it was exported from."
        )

    def attention(self, source: list[int], target: list[int]) -> Array:
        written = self.model.target_vocabulary.tokens(self._written(target))
        (result,) = self.translator.translate_batch(
            [self._source(source)],
            [written],
            beam_size=1,
            max_input_length=0,
            max_decoding_length=len(written) + 1,
            return_attention=True,
        )
        columns = len(source) - self.model.vocabulary.template.overhead(1)
        return np.array(result.attention[0])[: len(written), :columns]

    def _searched(
        self, sources: list[list[int]], limits: list[int], search: Search, seeds: list[Seed]
    ) -> list[list[Hypothesis]]:
        top_k = min(search.top_k, len(self.model.target_vocabulary))
        results = self.translator.translate_batch(
            list(map(self._source, sources)),
            beam_size=1 if search.sample else search.beam,
            num_hypotheses=search.n_best,
            sampling_topk=top_k if search.sample else 1,
            disable_unk=search.sample,
            sampling_temperature=search.temperature if search.sample else 1,
            length_penalty=search.length_penalty,
            max_input_length=0,
            max_decoding_length=limits[0],
            return_scores=True,
            return_end_token=True,
        )
        return [list(map(self._hypothesis, each.hypotheses, each.scores)) for each in results]

    def _hypothesis(self, tokens: list[str], score: float) -> Hypothesis:
        ids = list(map(self._id_of, tokens))
        finished = ids[-1:] == [self.model.target_vocabulary.end_id]
        return Hypothesis(ids[: len(ids) - finished], score, finished)

    def _source(self, ids: list[int]) -> list[str]:
        before, after = self.exported.adds
        return self.model.vocabulary.tokens(ids[before : len(ids) - after])

    def _batches(self, lengths: dict[int, int], beam: int) -> Iterator[list[int]]:
        """Rows of one length, because a batch has one limit."""
        size = max(1, self._hypotheses // beam)
        for _, group in groupby(sorted(lengths, key=lengths.__getitem__), lengths.__getitem__):
            rows = list(group)
            yield from (rows[first : first + size] for first in range(0, len(rows), size))
