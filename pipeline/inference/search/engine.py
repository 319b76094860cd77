"""Sentences in, sentences out, with either translator."""

import logging
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from textwrap import shorten
from typing import Any, NamedTuple

import numpy as np

from heedful.pipeline.inference.search.beam import Hypothesis, beam_search
from heedful.pipeline.inference.search.sampling import sample
from heedful.pipeline.model import Model, inferring
from heedful.pipeline.networks.seq2seq import ALIGNING_LAYER, Seq2Seq
from heedful.pipeline.ops.cross_entropy import label_scores
from heedful.pipeline.ops.packed import Packed, starts_of
from heedful.pipeline.ops.threads import fit_threads
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.tokenization.marian import MarianVocabulary, language_tag
from heedful.preprocessing.tokenization.vocabulary import Vocabulary
from heedful.preprocessing.tokenization.windows import start_of
from heedful.preprocessing.utils.arrays import Array

log = logging.getLogger(__name__)

CPU_TOKENS, GPU_TOKENS = 16_384, 65_536  # source tokens times hypotheses in a batch
NARROW = 128  # a width at which Python would take a sixth of a CPU's step
# Hypotheses times width. A larger step is not bound by Python, and gains as its batch shrinks.
LARGEST_RECORDED_STEP = 1 << 19
EXTRA_TOKENS = 10  # so that the limit leaves a short sentence room
FREE_TOKENS = 3  # that an early stop grants a hypothesis; with one, 6% of the translations change
WIDEST_BEAM = 10_000

_NO_TEXT = re.compile("[\0-\x1f\x7f-\x9f\ufffd]")  # controls, and bytes that spell no character

Seed = tuple[int, ...]  # with that of the search, all that a sentence's sample follows from


@dataclass(frozen=True, kw_only=True)
class Search:
    beam: int = 5
    n_best: int = 1
    length_penalty: float = 1.0
    length_ratio: float = 2.0
    early_stop: bool = True
    sample: bool = False  # then `n_best` is the number of samples
    seed: int = 0
    temperature: float = 1.0
    top_k: int = 10

    @classmethod
    def of(cls, *, beam: int | None = None, n_best: int | None = None, **others: Any) -> "Search":
        """From a user's settings. Unless they give the beam, it is wide enough for `n_best`."""
        if others.get("sample"):
            if beam not in (None, 1):
                log.warning(f"beam={beam} has no effect with sample=true.")
            beam = None
        n_best = 1 if n_best is None else n_best
        beam = min(WIDEST_BEAM, max(cls.beam, n_best)) if beam is None else beam
        return cls(beam=beam, n_best=n_best, **others)

    def __post_init__(self) -> None:
        if not 1 <= self.beam <= WIDEST_BEAM:
            raise InputError(f"beam={self.beam} must be between 1 and {WIDEST_BEAM:,}.")
        if not 1 <= self.n_best <= self.beam:
            raise InputError(f"n_best={self.n_best} must be between 1 and beam={self.beam}.")
        if not 0 <= self.length_penalty <= 10:
            raise InputError(f"length_penalty={self.length_penalty} must be between 0 and 10.")
        if not 0 < self.length_ratio <= 100:
            raise InputError(f"length_ratio={self.length_ratio} must be above 0 and at most 100.")
        if not 0 <= self.seed < 2**63:
            raise InputError(f"seed={self.seed} must be between 0 and {2**63 - 1:,}.")
        if not 0.01 <= self.temperature <= 100:
            raise InputError(f"temperature={self.temperature} must be between 0.01 and 100.")
        if self.temperature != 1 and not self.sample:
            raise InputError(f"temperature={self.temperature} needs sample=true.")
        if self.top_k < 1:
            raise InputError(f"top_k={self.top_k} must be at least 1.")


class Origin(NamedTuple):
    """Where a text came from, for a warning."""

    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}, line {self.line:,}"


class Translation(NamedTuple):
    text: str
    score: float
    ids: list[int]  # from <start>, and with <end> if the search got there


class PairScore(NamedTuple):
    log_probability: float
    tokens: int  # of the target, with <end>

    def as_dict(self, search: Search) -> dict[str, Any]:
        return {"score": self.log_probability / self.tokens**search.length_penalty} | self._asdict()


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
        self, texts: Sequence[str], origins: Sequence[Origin | None] = (), *, target: bool = False
    ) -> list[list[int]]:
        """Framed ids, cut to the model's limit with a warning if `origins` says where from."""
        vocabulary = self.model.target_vocabulary if target else self.model.vocabulary
        room = self.max_length - vocabulary.template.overhead(1)
        starts = [start_of(text, room) for text in texts]
        rows = vocabulary.encode(["" if is_blank(text) else text for text in starts])
        for row, text, start, origin in zip(rows, texts, starts, origins, strict=False):
            if origin and (len(row) > room or start != text):
                size = f"{len(row):,} tokens" if start == text else f"{len(text):,} characters"
                log.warning(
                    f"{origin}: the {'target' if target else 'source'} has {size}, "
                    f"and only the first {room:,} tokens fit the model's limit."
                )
        if not target:
            warn_of_tags(vocabulary, texts, origins)
        return [vocabulary.template.frame(row[:room]) for row in rows]

    @inferring
    def search(
        self, sources: Sequence[list[int]], search: Search, seeds: Sequence[Seed] = ()
    ) -> list[list[Translation]]:
        """The best translations of each encoded source, or samples. A blank one's is blank."""
        vocabulary = self.model.target_vocabulary
        start, end = vocabulary.start_id, vocabulary.end_id
        results = [[Translation("", 0.0, [start, end])] for _ in sources]
        specials = self.model.vocabulary.template.overhead(1)
        words = {row: len(ids) - specials for row, ids in enumerate(sources) if len(ids) > specials}
        limits = {
            row: min(int(search.length_ratio * count) + EXTRA_TOKENS, self.max_length - 1)
            for row, count in words.items()
        }
        # The KV cache has room for all tokens up to the limit.
        sizes = {row: max(len(sources[row]), limit // 2) for row, limit in limits.items()}
        seeds = seeds or [(row,) for row in range(len(sources))]
        for rows in self._batches(sizes, search.n_best if search.sample else search.beam):
            found = self._ranked(
                [sources[row] for row in rows],
                [limits[row] for row in rows],
                search,
                [seeds[row] for row in rows],
            )
            for row, hypotheses in zip(rows, found, strict=True):
                results[row] = [
                    Translation(
                        " ".join(_NO_TEXT.sub("", vocabulary.decode(ids)).split()),
                        score,
                        [start, *ids, end] if finished else [start, *ids],
                    )
                    for ids, score, finished in hypotheses
                ] or results[row]
        return results

    @inferring
    def score(
        self, sources: Sequence[list[int]], targets: Sequence[list[int]], *, as_loss: bool = False
    ) -> list[PairScore]:
        """How likely the model finds each encoded target, as search does or as training does."""
        lengths = {row: len(ids) + len(targets[row]) for row, ids in enumerate(sources)}
        embeddings, scores = self.network.embeddings, {}
        bias = embeddings.output_bias.detach().clone()
        if self._absent is not None and not as_loss:
            bias[self._absent] = -np.inf
        for rows in self._batches(lengths, 1):
            inputs, labels = self._packed(targets, rows).shifted()
            states = self.network(self._packed(sources, rows), inputs)
            losses, _ = label_scores(states, embeddings.output_weight, bias, labels)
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

    def attention(self, source: list[int], target: list[int]) -> Array:
        """The (target, source) weights that say what came from where, without special tokens."""
        template, rows = self.model.vocabulary.template, len(self._written(target))
        columns = len(source) - template.overhead(1)
        if type(self.network).alignment is Seq2Seq.alignment:  # a user's network may have none
            places = ((np.arange(size) + 0.5) / size for size in (rows, columns))
            diagonal: Array = np.exp(-columns * np.abs(np.subtract.outer(*places)))
            return diagonal
        layers = self.align(source, target).weights
        weights: Array = layers[max(ALIGNING_LAYER, -len(layers))].mean(0)
        return weights[:rows, len(template.before) :][:, :columns]

    def _written(self, target: list[int]) -> list[int]:
        return target[1 : len(target) - (target[-1] == self.model.target_vocabulary.end_id)]

    @property
    def _absent(self) -> int | None:
        """Marian has no <pad>. transformers adds one, which must take none of the probability."""
        vocabulary = self.model.target_vocabulary
        return vocabulary.pad_id if isinstance(vocabulary, MarianVocabulary) else None

    def _ranked(
        self, sources: list[list[int]], limits: list[int], search: Search, seeds: list[Seed]
    ) -> list[list[Hypothesis]]:
        """A penalty above 1 would reward any token at all, so it only ranks what 1 has found."""
        if search.length_penalty <= 1 or search.sample:
            return self._searched(sources, limits, search, seeds)

        def rescored(each: Hypothesis) -> Hypothesis:
            length = len(each.tokens) + each.finished
            return each._replace(score=each.score / length ** (search.length_penalty - 1))

        plain = replace(search, length_penalty=1, n_best=search.beam)
        return [
            sorted(map(rescored, found), key=lambda h: (not h.finished, -h.score))[: search.n_best]
            for found in self._searched(sources, limits, plain, seeds)
        ]

    def _searched(
        self, sources: list[list[int]], limits: list[int], search: Search, seeds: list[Seed]
    ) -> list[list[Hypothesis]]:
        vocabulary, draws = self.model.target_vocabulary, search.n_best if search.sample else 1
        rows = [row for row in range(len(sources)) for _ in range(draws)]
        source = self._packed(sources, rows)
        options: dict[str, Any] = {
            "limits": [limits[row] for row in rows],
            "start": vocabulary.start_id,
            "end": vocabulary.end_id,
            "banned": [vocabulary.pad_id, vocabulary.start_id],
            "absent": self._absent,
            "length_penalty": search.length_penalty,
        }
        if not search.sample:
            options |= {"beam": search.beam, "n_best": search.n_best}
            free_tokens = FREE_TOKENS if search.early_stop else None
            options["recorded"] = self._records(len(sources) * search.beam)
            return beam_search(self.network, source, free_tokens=free_tokens, **options)
        options["seeds"] = [(search.seed, *seed, draw) for seed in seeds for draw in range(draws)]
        options["banned"].append(vocabulary.unk_id)
        options |= {"temperature": search.temperature, "top_k": search.top_k}
        drawn = sample(self.network, source, **options)
        return [drawn[first : first + draws] for first in range(0, len(drawn), draws)]

    def _records(self, hypotheses: int) -> bool:
        config, on_gpu = self.model.architecture.config, self.model.device.type == "cuda"
        is_small = hypotheses * config.width <= LARGEST_RECORDED_STEP
        return self.model.cuda_graphs and on_gpu and config.takes_static_batches and is_small

    def _packed(self, sequences: Sequence[list[int]], rows: list[int]) -> Packed:
        return Packed.from_lists([sequences[row] for row in rows]).to(self.model.device)

    def _batches(self, lengths: dict[int, int], beam: int) -> Iterator[list[int]]:
        """Rows of like length, which so end at about the same step."""
        budget = GPU_TOKENS // beam
        if self.model.device.type == "cpu":
            is_narrow = self.model.architecture.config.width <= NARROW
            budget = (2 * CPU_TOKENS if is_narrow else CPU_TOKENS) // beam
        waiting = sorted(lengths, key=lambda row: -lengths[row])
        first = 0
        while first < len(waiting):
            fit_threads()
            count = max(1, budget // lengths[waiting[first]])
            yield waiting[first : first + count]
            first += count


def warn_of_tags(
    vocabulary: Vocabulary, texts: Sequence[str], origins: Sequence[Origin | None]
) -> None:
    """Without a tag that it knows, a model with several target languages writes any of them."""
    if not isinstance(vocabulary, MarianVocabulary):
        return
    known = vocabulary.language_tags
    for text, origin in zip(texts, origins, strict=False):
        if origin and not is_blank(text) and language_tag(text) not in (known or [""]):
            shown = shorten(" ".join(known), 200, placeholder=" ...")
            fault = "an unknown language tag" if language_tag(text) else "no language tag"
            log.warning(f"{origin} starts with {fault}. The model has: {shown or 'none'}")
            return


def is_blank(text: str) -> bool:
    """Whether the text has only spaces and characters that show nothing, such as U+200B."""
    return all(c.isspace() or unicodedata.category(c) in ("Cc", "Cf") for c in text)
