"""Translation: scoring what a translator makes of validation data and of files."""

import logging
import shlex
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from heedful.pipeline.inference.scoring.references import References, validation_name
from heedful.pipeline.inference.scoring.translation_scores import Scorer
from heedful.pipeline.inference.search.engine import (
    Alignment,
    Origin,
    PairScore,
    Search,
)
from heedful.pipeline.inference.search.exported import engine_of
from heedful.pipeline.inference.texts.glossary import Glossary
from heedful.pipeline.inference.texts.text_translator import Handling, Output, TextTranslator
from heedful.pipeline.model import Model
from heedful.pipeline.reports.translations import TranslationEvaluation
from heedful.pipeline.tasks.base import Scores
from heedful.pipeline.tasks.teacher_forcing import TeacherForcing, TextPairs
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.cells import scalar_text
from heedful.preprocessing.reporting.blocks import spread
from heedful.preprocessing.stages.translation import TranslationStage
from heedful.preprocessing.storage.prepared import PreparedFolder
from heedful.preprocessing.storage.split import Split
from heedful.preprocessing.utils.log_levels import holding_warnings
from heedful.preprocessing.utils.progress import status

log = logging.getLogger(__name__)

SAMPLES = 3
GREEDY: dict[str, Any] = {"beam": 1, "length_penalty": 0}
AS_RECORDS: dict[str, Any] = {"split": False, "protect": False}  # as training reads them


class TranslatedPair(NamedTuple):
    source: str
    output: Output
    reference: str
    likelihood: PairScore


class TranslationTask(TeacherForcing):
    scoring_options = (
        "beam",
        "length_penalty",
        "early_stop",
        "split",
        "protect",
        "language",
        "glossary",
        "tokenize",
        "lowercase",
        "baseline",
    )
    monitor = "bleu"
    validates_by_search = True
    slowness_untrained = 2  # its search goes on to the length limit

    def eval_step(self, batch: TextPairs, final: bool) -> list[TranslatedPair]:
        options = AS_RECORDS | ({} if final else GREEDY)
        return self.scored(batch, _translated(self.model, batch.sources, **options))

    def scored(self, texts: TextPairs, outputs: list[Output]) -> list[TranslatedPair]:
        engine = engine_of(self.model)
        sources, targets = engine.encode(texts.sources), engine.encode(texts.targets, target=True)
        return list(
            map(
                TranslatedPair,
                texts.sources,
                outputs,
                texts.targets,
                engine.score(sources, targets, as_loss=True),
            )
        )

    def metrics(self, results: list[TranslatedPair], scorer: Scorer | None = None) -> Scores:
        scorer = scorer or Scorer([pair.reference for pair in results])
        log_probability, tokens = np.sum([pair.likelihood for pair in results], 0).tolist()
        return scorer.scores([pair.output.text for pair in results]) | {
            "loss": -log_probability / tokens
        }

    def samples_of(self, results: list[TranslatedPair]) -> list[tuple[str, str, str]]:
        chosen = (results[row] for row in spread(len(results), SAMPLES))
        return [(pair.source, pair.reference, pair.output.text) for pair in chosen]

    def evaluate_split(self, data: PreparedFolder, split: Split) -> TranslationEvaluation:
        results = self.results_of(data, split)
        scorer = Scorer([pair.reference for pair in results])
        return self._evaluation(validation_name(data), results, scorer, AS_RECORDS)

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
        scorer = _scorer(texts, tokenize, lowercase, of_search.get("glossary"), self.model)
        with status("Translating"):
            others = _baseline_outputs(baseline, texts, encoding, of_search)
            outputs = _translated(self.model, texts.sources, texts.origins, **of_search)
            results = self.scored(TextPairs(texts.sources, texts.targets), outputs)
        return self._evaluation(texts.name, results, scorer, of_search).against(others)

    def _evaluation(
        self, name: str, results: list[TranslatedPair], scorer: Scorer, of_search: dict[str, Any]
    ) -> TranslationEvaluation:
        def align(row: int) -> Alignment:
            translator = TextTranslator(engine_of(self.model), Handling())
            with holding_warnings():  # they are about a picture
                return translator.align(results[row].output, Origin(name, row + 1))

        settings = {"checkpoint": self.model.origin} | of_search
        words = [f"{key}={scalar_text(value)}" for key, value in settings.items()]
        return TranslationEvaluation(
            name=name,
            scores=self.metrics(results, scorer),
            results=[pair.output.text for pair in results],
            records=[pair.source for pair in results],
            model=self.model,
            scorer=scorer,
            likelihoods=np.array([pair.likelihood for pair in results]),
            align=align,
            drawn_by=f"heedful translate {shlex.join(words)} input=FILE attention=DIR",
        )


def evaluate_hypotheses(
    file: str, model: Model | None, data: PreparedFolder | None, options: dict[str, Any]
) -> TranslationEvaluation:
    """Score another system's output. A `model` only says how to read a table."""
    reading = dict(options)
    baseline, tokenize = reading.pop("baseline", None), reading.pop("tokenize", None)
    lowercase, encoding = reading.pop("lowercase", False), reading.get("encoding")
    searching = TranslationTask.scoring_options if isinstance(baseline, Model) else ()
    of_search = {key: reading.pop(key) for key in searching if key in reading}
    glossary = reading.pop("glossary", of_search.get("glossary"))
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
    outputs = texts.read_translations(file, encoding)
    scorer = _scorer(texts, tokenize, lowercase, glossary, model)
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


def _scorer(
    texts: References, tokenize: str | None, lowercase: bool, file: str | None, model: Model | None
) -> Scorer:
    terms = partial(Glossary.read(file, model).counts, texts.sources) if file else None
    if terms and not terms(texts.sources).any():
        log.warning(f"No term of glossary={file} is in the sources, so there is no term_accuracy.")
        terms = None
    scorer = Scorer(texts.targets, tokenize=tokenize, lowercase=lowercase, terms=terms)
    scorer.warn_if_tokenised(texts.name)
    scorer.suggest_mecab()
    return scorer


def _baseline_outputs(
    baseline: Model | str | None, texts: References, encoding: str | None, of_search: dict[str, Any]
) -> list[str] | None:
    if not isinstance(baseline, Model):
        return None if baseline is None else texts.read_translations(baseline, encoding)
    return [each.text for each in _translated(baseline, texts.sources, **of_search)]


def _translated(
    model: Model, sources: Sequence[str], origins: Sequence[Origin] = (), **settings: Any
) -> list[Output]:
    """A line for each source, also where that is a table's cell of several lines."""
    translator = TextTranslator(engine_of(model), Handling.of(model, settings))
    found = translator.translate(sources, Search(**settings), origins)
    return [best._replace(text=" ".join(best.text.splitlines())) for best, *_ in found]
