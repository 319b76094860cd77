"""Text in, text out, with either translator."""

import logging
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from heedful.pipeline.inference.search import beam_search
from heedful.pipeline.model import Model, inferring
from heedful.pipeline.networks.seq2seq import Seq2Seq
from heedful.pipeline.ops.cross_entropy import label_scores
from heedful.pipeline.ops.packed import Packed, starts_of
from heedful.pipeline.ops.threads import fit_threads
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.tokenization.vocabulary import Vocabulary
from heedful.preprocessing.tokenization.windows import start_of

log = logging.getLogger(__name__)

CPU_TOKENS, GPU_TOKENS = 16_384, 65_536  # source tokens times hypotheses in a batch
EXTRA_TOKENS = 10  # so that the limit leaves a short sentence room
WIDEST_BEAM = 10_000


@dataclass(frozen=True, kw_only=True)
class Search:
    beam: int = 5
    n_best: int = 1
    length_penalty: float = 1.0
    length_ratio: float = 2.0

    def __post_init__(self) -> None:
        if not 1 <= self.beam <= WIDEST_BEAM:
            raise InputError(f"beam={self.beam} must be between 1 and {WIDEST_BEAM:,}.")
        if not 1 <= self.n_best <= self.beam:
            raise InputError(f"n_best={self.n_best} must be between 1 and beam={self.beam}.")
        if not 0 <= self.length_penalty <= 10:
            raise InputError(f"length_penalty={self.length_penalty} must be between 0 and 10.")
        if not 0 < self.length_ratio <= 100:
            raise InputError(f"length_ratio={self.length_ratio} must be above 0 and at most 100.")


class Origin(NamedTuple):
    """Where a text came from, for a warning."""

    file: str
    line: int


class Translation(NamedTuple):
    text: str
    score: float
    ids: list[int]  # from <start>, and with <end> if the search got there


class PairScore(NamedTuple):
    log_probability: float
    tokens: int  # of the target, with <end>


class Alignment(NamedTuple):
    source: list[str]
    target: list[str]
    weights: np.ndarray[Any, Any]  # (layers, heads, target, source)


class TranslationEngine:
    def __init__(self, model: Model) -> None:
        if not isinstance(model.network, Seq2Seq):
            raise InputError(f"{model.origin} is a {model.task} model, not a translator.")
        self.model = model
        self.network: Seq2Seq[Any] = model.network
        self.max_length = model.max_length

    def encode(
        self, texts: Sequence[str], origins: Sequence[Origin] = (), *, target: bool = False
    ) -> list[list[int]]:
        """Framed ids, cut to the model's limit with a warning if `origins` says where from."""
        vocabulary = self._vocabulary(target)
        room = self.max_length - vocabulary.template.overhead(1)
        starts = [start_of(text, room) for text in texts]
        rows = vocabulary.encode(["" if _is_blank(text) else text for text in starts])
        for row, text, start, origin in zip(rows, texts, starts, origins, strict=False):
            if len(row) > room or start != text:
                size = f"{len(row):,} tokens" if start == text else f"{len(text):,} characters"
                log.warning(
                    f"{origin.file}, line {origin.line:,}: the {'target' if target else 'source'} "
                    f"has {size}, and only the first {room:,} tokens fit the model's limit."
                )
        return [vocabulary.template.frame(row[:room]) for row in rows]

    @inferring
    def search(self, sources: Sequence[list[int]], search: Search) -> list[list[Translation]]:
        """The best translations of each encoded source. That of a blank one is blank."""
        vocabulary = self.model.target_vocabulary
        start, end = vocabulary.start_id, vocabulary.end_id
        results = [[Translation("", 0.0, [start, end])] for _ in sources]
        specials = self.model.vocabulary.template.overhead(1)
        lengths = {row: len(ids) for row, ids in enumerate(sources) if len(ids) > specials}
        for rows in self._batches(lengths, search.beam):
            wanted = (search.length_ratio * (lengths[row] - specials) for row in rows)
            found = beam_search(
                self.network,
                self._packed(sources, rows),
                limits=[min(int(limit) + EXTRA_TOKENS, self.max_length - 1) for limit in wanted],
                start=start,
                end=end,
                banned=[vocabulary.pad_id, start],
                beam=search.beam,
                n_best=search.n_best,
                length_penalty=search.length_penalty,
            )
            for row, hypotheses in zip(rows, found, strict=True):
                results[row] = [
                    Translation(vocabulary.decode(ids), score, [start, *ids, *[end] * finished])
                    for ids, score, finished in hypotheses
                ] or results[row]
        return results

    @inferring
    def score(self, sources: Sequence[list[int]], targets: Sequence[list[int]]) -> list[PairScore]:
        """How likely the model finds each encoded target, given its source."""
        lengths = {row: len(ids) + len(targets[row]) for row, ids in enumerate(sources)}
        embeddings, scores = self.network.embeddings, {}
        for rows in self._batches(lengths, 1):
            inputs, labels = self._packed(targets, rows).shifted()
            states = self.network(self._packed(sources, rows), inputs)
            losses, _ = label_scores(
                states, embeddings.output_weight, embeddings.output_bias, labels
            )
            sums = np.add.reduceat(losses.cpu().double().numpy(), starts_of(inputs.lengths))
            for row, loss, tokens in zip(rows, sums, inputs.lengths, strict=True):
                scores[row] = PairScore(-float(loss), int(tokens))
        return [scores[row] for row in range(len(sources))]

    @inferring
    def align(self, source: list[int], target: list[int]) -> Alignment:
        """Where the model looked as it chose each token of the target."""
        inputs, _ = self._packed([target], [0]).shifted()
        weights = self.network.alignment(self._packed([source], [0]), inputs)
        return Alignment(
            self.model.vocabulary.tokens(source),
            self.model.target_vocabulary.tokens(target[1:]),
            weights.float().cpu().numpy(),
        )

    def _vocabulary(self, target: bool) -> Vocabulary:
        return self.model.target_vocabulary if target else self.model.vocabulary

    def _packed(self, sequences: Sequence[list[int]], rows: list[int]) -> Packed:
        return Packed.from_lists([sequences[row] for row in rows]).to(self.model.device)

    def _batches(self, lengths: dict[int, int], beam: int) -> Iterator[list[int]]:
        """Rows of like length, which so end at about the same step."""
        budget = (CPU_TOKENS if self.model.device.type == "cpu" else GPU_TOKENS) // beam
        waiting = sorted(lengths, key=lambda row: -lengths[row])
        first = 0
        while first < len(waiting):
            fit_threads()
            count = max(1, budget // lengths[waiting[first]])
            yield waiting[first : first + count]
            first += count


def _is_blank(text: str) -> bool:
    """Whether the text has only spaces and characters that show nothing, such as U+200B."""
    return all(c.isspace() or unicodedata.category(c) in ("Cc", "Cf") for c in text)
