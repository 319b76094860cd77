"""Translation, by teacher forcing, for either translator."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from heedful.pipeline.inference.scoring.references import References, validation_name
from heedful.pipeline.inference.scoring.translation_scores import Scorer
from heedful.pipeline.inference.search.engine import (
    Alignment,
    Origin,
    PairScore,
    Search,
)
from heedful.pipeline.inference.search.exported import engine_of
from heedful.pipeline.inference.texts.text_translator import Handling, TextTranslator
from heedful.pipeline.model import Model
from heedful.pipeline.networks.registry import Architecture
from heedful.pipeline.networks.seq2seq import Seq2Seq, TranslatorConfig
from heedful.pipeline.networks.transformer import Transformer
from heedful.pipeline.ops.cross_entropy import linear_cross_entropy
from heedful.pipeline.ops.filler import NO_FILLER, Filler
from heedful.pipeline.ops.packed import Ints, Packed
from heedful.pipeline.reports.translations import TranslationEvaluation
from heedful.pipeline.schema import Range
from heedful.pipeline.tasks.base import Examples, Scores, Suggestion, Task, TaskConfig
from heedful.pipeline.tasks.frequencies import counted_records, log_frequencies
from heedful.pipeline.tasks.neighbours import records_to_count, start_from_neighbours
from heedful.pipeline.tasks.translation_recipe import from_pretrained, from_scratch
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.reporting.blocks import spread
from heedful.preprocessing.stages.translation import TranslationStage
from heedful.preprocessing.storage.prepared import PreparedFolder
from heedful.preprocessing.storage.split import Split
from heedful.preprocessing.utils.progress import status

log = logging.getLogger(__name__)

SAMPLES = 3
GREEDY: dict[str, Any] = {"beam": 1, "length_penalty": 0}
AS_RECORDS: dict[str, Any] = {"split": False, "protect": False}  # as training reads them


class Pairs(NamedTuple):
    arguments: tuple[Any, ...]  # of `forward`: the source, the target without <end>, and any more
    labels: Tensor  # (T,) the token after each of the target's


class TextPairs(NamedTuple):
    """Scores need the text as it was written, and never one decoded from ids."""

    sources: Sequence[str]
    targets: Sequence[str]


class TranslatedPair(NamedTuple):
    source: str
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
    scoring_options = (
        "beam",
        "length_penalty",
        "early_stop",
        "split",
        "protect",
        "language",
        "tokenize",
        "lowercase",
        "baseline",
    )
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
                "transformer_tiny, transformer_small, transformer_base or transformer_big."
            )
        # Marian's two sides split text in their own ways, and may still have one matrix.
        joint = data.vocabulary is data.target_vocabulary or (
            data.vocabulary.shares_ids_with(data.target_vocabulary)
            and base.config.source_vocab_size is None
        )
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
        rule = from_pretrained if pretrained else from_scratch
        return rule(int(data.train.lengths.sum(dtype=np.int64)), architecture.config, epochs)

    @classmethod
    @torch.no_grad()
    def start_from_data(cls, model: Model, data: PreparedFolder) -> None:
        """The output bias begins at the log frequencies of the target tokens."""
        assert isinstance(model.network, Seq2Seq)
        records, bias = counted_records(data.train), model.network.embeddings.output_bias
        _, labels = Packed.from_flat(*data.train.ragged("target", records)).shifted()
        bias.copy_(log_frequencies(labels.numpy(), len(bias)))

    def start_embeddings(self, data: PreparedFolder) -> None:
        if type(self.network) is not Transformer:
            return
        records, embeddings = records_to_count(data.train), self.network.embeddings
        source, target = (data.train.ragged(side, records)[0] for side in ("source", "target"))
        if embeddings.source is None:
            start_from_neighbours(embeddings.target.weight, np.concatenate([source, target]))
        else:
            start_from_neighbours(embeddings.source.weight, source)
            start_from_neighbours(embeddings.target.weight, target)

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
        options = AS_RECORDS | ({} if final else GREEDY)
        return self.scored(batch, _translated(self.model, batch.sources, **options))

    def scored(self, texts: TextPairs, outputs: list[str]) -> list[TranslatedPair]:
        engine = engine_of(self.model)
        sources, targets = engine.encode(texts.sources), engine.encode(texts.targets, target=True)
        return list(
            map(
                TranslatedPair,
                texts.sources,
                outputs,
                texts.targets,
                engine.score(sources, targets),
            )
        )

    def metrics(self, results: list[TranslatedPair], scorer: Scorer | None = None) -> Scores:
        scorer = scorer or Scorer([pair.reference for pair in results])
        log_probability, tokens = np.sum([pair.likelihood for pair in results], 0).tolist()
        return scorer.scores([pair.output for pair in results]) | {
            "loss": -log_probability / tokens
        }

    def samples_of(self, results: list[TranslatedPair]) -> list[tuple[str, str, str]]:
        chosen = (results[row] for row in spread(len(results), SAMPLES))
        return [(pair.source, pair.reference, pair.output) for pair in chosen]

    def evaluate_split(self, data: PreparedFolder, split: Split) -> TranslationEvaluation:
        results = self.results_of(data, split)
        scorer = Scorer([pair.reference for pair in results])
        return self._evaluation(validation_name(data), results, scorer)

    def evaluate_validation(self, data: PreparedFolder, **scoring: Any) -> TranslationEvaluation:
        return self._evaluate_texts(References.from_validation(data), **AS_RECORDS | scoring)

    def evaluate_files(self, reading: dict[str, Any], **scoring: Any) -> TranslationEvaluation:
        texts = References.from_files(reading, self.model)
        return self._evaluate_texts(texts, encoding=reading.get("encoding"), **scoring)

    def _evaluate_texts(
        self,
        texts: References,
        *,
        baseline: Model | str | None = None,
        encoding: str | None = None,
        tokenize: str | None = None,
        lowercase: bool = False,
        **of_search: Any,
    ) -> TranslationEvaluation:
        scorer = _scorer(texts, tokenize, lowercase)
        with status("Translating"):
            others = _baseline_outputs(baseline, texts, encoding, of_search)
            outputs = _translated(self.model, texts.sources, texts.origins, **of_search)
            results = self.scored(TextPairs(texts.sources, texts.targets), outputs)
        return self._evaluation(texts.name, results, scorer).against(others)

    def _evaluation(
        self, name: str, results: list[TranslatedPair], scorer: Scorer
    ) -> TranslationEvaluation:
        return TranslationEvaluation(
            name=name,
            scores=self.metrics(results, scorer),
            results=[pair.output for pair in results],
            records=[pair.source for pair in results],
            model=self.model,
            scorer=scorer,
            likelihoods=np.array([pair.likelihood for pair in results]),
            align=self._align,
        )

    def _align(self, source: str, output: str) -> Alignment:
        engine = engine_of(self.model)
        return engine.align(engine.encode([source])[0], engine.encode([output], target=True)[0])


def evaluate_hypotheses(
    file: str, model: Model | None, data: PreparedFolder | None, options: dict[str, Any]
) -> TranslationEvaluation:
    """Score another system's output. A `model` only says how to read a table."""
    reading = dict(options)
    baseline, tokenize = reading.pop("baseline", None), reading.pop("tokenize", None)
    lowercase, encoding = reading.pop("lowercase", False), reading.get("encoding")
    searching = TranslationTask.scoring_options if isinstance(baseline, Model) else ()
    of_search = {key: reading.pop(key) for key in searching if key in reading}
    known = ("source", "target", "input", "format", "header", *TranslationStage.columns)
    for key in reading.keys() - {"encoding", *(() if data else known)}:
        raise InputError(f"{key}= does not apply to hypotheses={' with data=' * (key in known)}.")
    if data is not None:
        texts, of_search = References.from_validation(data), AS_RECORDS | of_search
    elif "source" in reading or "input" in reading:
        texts = References.from_files(reading, model)
    elif isinstance(baseline, Model) or reading.keys() - {"target", "format", "encoding"}:
        raise InputError("With these settings, hypotheses= needs source= and target=, or input=.")
    else:
        texts = References.from_target(reading["target"], file, reading.get("format"), encoding)
    outputs, scorer = texts.read_translations(file, encoding), _scorer(texts, tokenize, lowercase)
    if model is not None:
        log.warning(f"{file} is scored, and not {model.origin}. To compare them, use baseline=.")
    with status("Scoring"):
        return TranslationEvaluation(
            name=texts.name,
            scores=scorer.scores(outputs),
            results=outputs,
            records=texts.sources,
            scorer=scorer,
        ).against(_baseline_outputs(baseline, texts, encoding, of_search))


def _scorer(texts: References, tokenize: str | None, lowercase: bool) -> Scorer:
    scorer = Scorer(texts.targets, tokenize=tokenize, lowercase=lowercase)
    scorer.warn_if_tokenised(texts.name)
    scorer.suggest_mecab()
    return scorer


def _baseline_outputs(
    baseline: Model | str | None, texts: References, encoding: str | None, of_search: dict[str, Any]
) -> list[str] | None:
    if not isinstance(baseline, Model):
        return None if baseline is None else texts.read_translations(baseline, encoding)
    return _translated(baseline, texts.sources, **of_search)


def _translated(
    model: Model,
    sources: Sequence[str],
    origins: Sequence[Origin] = (),
    *,
    split: bool = True,
    protect: bool = True,
    language: str | None = None,
    **of_search: Any,
) -> list[str]:
    """A line for each source, also where that is a table's cell of several lines."""
    handling, search = (
        Handling(split=split, protect=protect, language=language),
        Search(**of_search),
    )
    found = TextTranslator(engine_of(model), handling).translate(sources, search, origins)
    return [" ".join(best[0].text.splitlines()) for best in found]
