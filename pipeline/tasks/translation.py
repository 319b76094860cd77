"""Translation, by teacher forcing, for either translator."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import numpy as np
from torch import Tensor

from heedful.pipeline.inference.scores import Scorer
from heedful.pipeline.inference.translation import Origin, PairScore, Search, TranslationEngine
from heedful.pipeline.model import Model
from heedful.pipeline.networks.registry import Architecture
from heedful.pipeline.networks.seq2seq import Seq2Seq, TranslatorConfig
from heedful.pipeline.ops.cross_entropy import linear_cross_entropy
from heedful.pipeline.ops.filler import NO_FILLER, Filler
from heedful.pipeline.ops.packed import Ints, Packed
from heedful.pipeline.schema import Range
from heedful.pipeline.tasks.base import Examples, Scores, Suggestion, Task, TaskConfig, power_of_two
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.account import Account, Layout
from heedful.preprocessing.readers.pairs import read_pairs
from heedful.preprocessing.stages.translation import TranslationStage
from heedful.preprocessing.storage.prepared import PreparedFolder
from heedful.preprocessing.storage.split import Split
from heedful.preprocessing.utils.progress import status

GREEDY = Search(beam=1, length_penalty=0)


class Pairs(NamedTuple):
    arguments: tuple[Any, ...]  # of `forward`: the source, the target without <end>, and any more
    labels: Tensor  # (T,) the token after each of the target's


class TextPairs(NamedTuple):
    """Scores need the text as it was written, and never one decoded from ids."""

    sources: Sequence[str]
    targets: Sequence[str]


class TranslatedPair(NamedTuple):
    output: str
    reference: str
    likelihood: PairScore


class TranslationExamples(Examples):
    def __init__(self, split: Split, network: type[Seq2Seq[Any]]) -> None:
        super().__init__(split)
        self.forward_arguments = network._forward_arguments

    def train_batch(self, indices: Ints, epoch: int, filler: Filler = NO_FILLER) -> Pairs:
        source = Packed.from_flat(*self.split.ragged("source", indices))
        target, labels = Packed.from_flat(*self.split.ragged("target", indices)).shifted()
        return Pairs(
            self.forward_arguments(filler.added(source, "source"), filler.added(target, "target")),
            filler.labels(labels, "target"),
        )

    def eval_batch(self, indices: Ints) -> TextPairs:
        return TextPairs(*(self.split.values(f"{s}_text", indices) for s in ("source", "target")))

    @property
    def expansion(self) -> float:
        sample = np.linspace(0, len(self.split) - 1, 256).astype(np.int64)
        tokens = self.split.row_lengths("source", sample).sum() / self.split.lengths[sample].sum()
        return max(1, (1 + float(tokens)) / 2)

    def counts(self, indices: Ints) -> list[int]:
        return [int(self.split.lengths[indices].sum())]


@dataclass(frozen=True, kw_only=True)
class TranslationConfig(TaskConfig):
    label_smoothing: Annotated[float, Range(0, 0.9999)] = 0.1


class TranslationTask(Task):
    stage = TranslationStage
    config_type = TranslationConfig
    scoring_options = ("beam", "length_penalty", "tokenize", "lowercase", "baseline")
    monitor = "bleu"
    same_in_a_mix = ()
    slowness_untrained = 2  # its search goes on to the length limit
    config: TranslationConfig
    network: Seq2Seq[Any]

    @classmethod
    def architecture(cls, data: PreparedFolder, base: Architecture) -> Architecture:
        if not isinstance(base.config, TranslatorConfig):
            raise InputError(
                f"{data.path} holds translation pairs, which need a translator: model=gru, lstm, "
                "transformer_tiny, transformer_base or transformer_big."
            )
        joint = data.vocabulary is data.target_vocabulary
        return base.changed(
            vocab_size=len(data.target_vocabulary),
            source_vocab_size=None if joint else len(data.vocabulary),
        )

    @classmethod
    def suggest(
        cls,
        data: PreparedFolder,
        architecture: Architecture,
        pretrained: bool,
        epochs: float | None,
    ) -> Suggestion:
        root = float(data.train.lengths.sum(dtype=np.int64)) ** 0.5
        suggested = round(np.clip(8_000 / root, 4, 60) / (2 if pretrained else 1))
        # The more often a model meets a pair, the more it needs keeping from learning it by heart.
        dropout = np.interp(np.log(epochs or suggested), np.log([5, 30]), [0.1, 0.3])
        return Suggestion(
            batch_tokens=power_of_two(3.2 * root, 512, 32_768),
            epochs=suggested,
            dropout=round(float(dropout), 2),
            lr=min(0.005, 0.64 / architecture.config.width) / (5 if pretrained else 1),
            weight_decay=0.1,
        )

    def examples(self, data: PreparedFolder, split: Split, seed: int) -> Examples:
        return TranslationExamples(split, type(self.network))

    def losses(self, batch: Pairs) -> tuple[Tensor, Tensor]:
        states = self.network(*batch.arguments)[: len(batch.labels)]
        output = self.network.embeddings.output_weight, self.network.embeddings.output_bias
        smoothed, plain = linear_cross_entropy(
            states, *output, batch.labels, self.config.label_smoothing
        )
        return smoothed[None], plain[None]

    def eval_step(self, batch: TextPairs, final: bool) -> list[TranslatedPair]:
        return self.translate_and_score(batch, Search() if final else GREEDY)

    def translate_and_score(
        self, texts: TextPairs, search: Search, origins: Sequence[Origin] = ()
    ) -> list[TranslatedPair]:
        engine = TranslationEngine(self.model)
        sources = engine.encode(texts.sources, origins)
        outputs = [found[0].text for found in engine.search(sources, search)]
        targets = engine.encode(texts.targets, target=True)
        return list(map(TranslatedPair, outputs, texts.targets, engine.score(sources, targets)))

    def metrics(self, results: list[TranslatedPair], scorer: Scorer | None = None) -> Scores:
        scorer = scorer or Scorer([pair.reference for pair in results])
        log_probability, tokens = np.sum([pair.likelihood for pair in results], 0).tolist()
        return scorer.scores([pair.output for pair in results]) | {
            "loss": -log_probability / tokens
        }

    def score_validation(self, data: PreparedFolder, **scoring: Any) -> Scores:
        assert data.valid is not None
        texts = self.examples(data, data.valid, seed=0).eval_batch(np.arange(len(data.valid)))
        return self._score_texts(str(data.path), texts, [], **scoring)

    def score_files(self, reading: dict[str, Any], **scoring: Any) -> Scores:
        """Every line is scored, however blank or long: nothing goes through the stage."""
        name = reading.get("target") or reading.get("input", "")
        account, layout = Account(), dict(self.model.info.get("layout", {"format": "text"}))
        inherited = (
            ("header",) if layout.pop("inferred", False) else ("header", *self.stage.columns)
        )
        account.add_layout(Layout(file="the model's data", **layout))  # which fixes the direction
        if "input" in reading and reading.keys().isdisjoint(self.stage.columns):
            reading = {key: self.model.settings[key] for key in inherited} | reading
        pairs = list(read_pairs(**reading, account=account))
        if not pairs:
            raise InputError(f"{name} is empty: it holds nothing to score.")
        texts = TextPairs([pair.source for pair in pairs], [pair.target for pair in pairs])
        return self._score_texts(name, texts, [Origin(p.file, p.line) for p in pairs], **scoring)

    def _score_texts(
        self,
        name: str,
        texts: TextPairs,
        origins: Sequence[Origin],
        *,
        baseline: Model | None = None,
        tokenize: str | None = None,
        lowercase: bool = False,
        **of_search: Any,
    ) -> Scores:
        search = Search(**of_search)
        scorer = Scorer(texts.targets, tokenize=tokenize, lowercase=lowercase)
        scorer.warn_if_tokenised(name)
        with status("Translating"):
            results = self.translate_and_score(texts, search, origins)
            others = None
            if baseline is not None:
                other = TranslationEngine(baseline)
                others = [
                    best[0].text for best in other.search(other.encode(texts.sources), search)
                ]
        outputs = [pair.output for pair in results]
        return self.metrics(results, scorer) | scorer.uncertainty(outputs, others)
