"""Whole texts in, whole texts out: paragraphs, capitals, markup and numbers."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from itertools import islice
from textwrap import shorten
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from heedful.pipeline.inference.search.engine import (
    Alignment,
    Origin,
    Search,
    Seed,
    Translation,
    TranslationEngine,
    is_blank,
    warn_of_tags,
)
from heedful.pipeline.inference.texts.glossary import Glossary
from heedful.pipeline.inference.texts.icu import COUNT, icu_parts
from heedful.pipeline.inference.texts.number_check import lacking_numbers
from heedful.pipeline.inference.texts.placement import LONGEST_WORD, written_out
from heedful.pipeline.inference.texts.protected import ICU, Kind, marker
from heedful.pipeline.inference.texts.readings import (
    Reading,
    lost_literals,
    reading_of,
    readings_of,
)
from heedful.pipeline.inference.texts.sentences import (
    Passage,
    Sentence,
    has_letters,
    in_parts,
    padded_like,
    passage_of,
)
from heedful.pipeline.model import Model
from heedful.preprocessing.readers.languages import code_of, language_code, languages_in

log = logging.getLogger(__name__)

T = TypeVar("T")

# How much less likely a token may be, in nats, in a translation that copies its stand-ins.
STAND_IN_MARGIN = 0.2

_COUNT = marker(Kind.WORD, 0, "icu count")


@dataclass(frozen=True, kw_only=True)
class Handling:
    split: bool = True
    protect: bool = True
    language: str | None = None  # None is that of the model's sources
    glossary: Glossary | None = None

    @classmethod
    def of(cls, model: Model, settings: dict[str, Any]) -> "Handling":
        """It takes its own out of a user's settings, where the glossary is a file."""
        own = {each.name: settings.pop(each.name) for each in fields(cls) if each.name in settings}
        if own.get("glossary") is not None:
            own["glossary"] = Glossary.read(str(own["glossary"]), model)
        return cls(**own)


class Output(NamedTuple):
    text: str
    score: float
    pairs: list[tuple[list[int], list[int]]]  # of each sentence, the ids read and written

    def as_dict(self) -> dict[str, Any]:
        return {"text": self.text, "score": self.score}


class _Job(NamedTuple, Generic[T]):
    content: T
    seed: Seed  # the number of its text, and of each part within the one before
    origin: Origin | None


class _Answer(NamedTuple):
    reading: Reading
    source: list[int]
    found: list[Translation]


class TextTranslator:
    def __init__(self, engine: TranslationEngine, handling: Handling) -> None:
        self.engine, self.handling, model = engine, handling, engine.model
        self._may_split = handling.split or handling.protect
        source, target = languages_in(model.info) or (None, None)
        self.target = code_of(target or "")  # its language, if known
        stored: str | None = model.settings.get("language") or source
        self.language = stored if handling.language is None else language_code(handling.language)

    def translate(
        self, texts: Sequence[str], search: Search, origins: Sequence[Origin] = (), first: int = 0
    ) -> list[list[Output]]:
        """The best translations of each text. Samples follow from its number, counted from `first`.

        There are warnings only if `origins` says where the texts are from.
        """
        jobs = [
            _Job(self._passage(text), (first + row,), origins[row] if origins else None)
            for row, text in enumerate(texts)
        ]
        if self._may_split:  # else `encode` does
            starts = (job.content.sentences[0] for job in jobs)
            tagged = [f"{each.tag} {each.text}".strip() for each in starts]
            warn_of_tags(self.engine.model.vocabulary, tagged, origins)
        return self._passages(jobs, search)

    def align(self, output: Output, origin: Origin) -> Alignment:
        """What the model read and wrote for a text, and where it looked.

        The sentences lie along the diagonal, as many as the model's limit on a source holds.
        """
        source, target = (self.engine.encode([""], target=side)[0] for side in (False, True))
        pairs = output.pairs or [(source, target)]
        sizes = np.cumsum([len(source) for source, _ in pairs])
        if (count := int((sizes <= self.engine.max_length).sum())) < len(pairs):
            log.warning(f"{origin}: the picture shows {count:,} of its {len(pairs):,} sentences.")
        parts = [self.engine.align(*pair) for pair in islice(pairs, count)]
        read = [token for part in parts for token in part.source]
        written = [token for part in parts for token in part.target]
        weights = np.zeros((*parts[0].weights.shape[:2], len(written), len(read)), np.float32)
        row = column = 0
        for part in parts:
            rows, columns = part.weights.shape[2:]
            weights[:, :, row : row + rows, column : column + columns] = part.weights
            row, column = row + rows, column + columns
        return Alignment(read, written, weights)

    def _passage(self, text: str) -> Passage:
        split, protect = self.handling.split, self.handling.protect
        return passage_of(text, split=split, protect=protect, language=self.language)

    def _passages(self, jobs: list[_Job[Passage]], search: Search) -> list[list[Output]]:
        glossary = self.handling.glossary
        sentences = [
            _Job(glossary.protected(sentence) if glossary else sentence, (*seed, index), origin)
            for passage, seed, origin in jobs
            for index, sentence in enumerate(passage.sentences)
        ]
        options = iter(self._sentences(sentences, search) if jobs else [])
        return [
            [
                Output(passage.joined([each.text for each in chosen]), score, _pairs(chosen))
                for score, chosen in _combinations(of_its_own, search)
            ]
            for passage, _, _ in jobs
            for of_its_own in [list(islice(options, len(passage.sentences)))]
        ]

    def _sentences(self, jobs: list[_Job[Sentence]], search: Search) -> list[list[Output]]:
        """Those that go wrong get another try, all together."""
        branches = self._translate_branches(jobs, search)
        options, again = [], {}
        for row, answers in enumerate(self._answers(jobs, search)):
            options.append(self._outputs(jobs[row].content, answers, search))
            if passage := self._another_try(jobs[row], options[row]):
                again[row] = _Job(passage, jobs[row].seed, jobs[row].origin)
        for row, outputs in zip(again, self._passages([*again.values()], search), strict=True):
            options[row] = outputs
        for row, outputs in branches.items():
            options[row] = [each._replace(pairs=_pairs([each, *outputs])) for each in options[row]]
        return options

    def _translate_branches(
        self, jobs: list[_Job[Sentence]], search: Search
    ) -> dict[int, list[Output]]:
        """Turns each ICU argument among the spans into a plain span, with its translation."""
        arguments = {
            (row, index): icu_parts(span.text)
            for row, job in enumerate(jobs)
            for index, span in enumerate(job.content.spans)
            if span.name == ICU
        }
        branches = [
            _Job(self._passage(f"{sentence.tag} {COUNT.sub(_COUNT, text)}"), (*seed, index), origin)
            for (row, index), parts in arguments.items()
            for sentence, seed, origin in [jobs[row]]
            for text in parts[1::2]
        ]
        found = iter(self._passages(branches, replace(search, n_best=1)))
        outputs: dict[int, list[Output]] = {}
        for (row, index), parts in arguments.items():
            for at in range(1, len(parts), 2):
                outputs.setdefault(row, []).append(best := next(found)[0])
                parts[at] = padded_like(parts[at], best.text.replace(_COUNT, "#"))
            spans = jobs[row].content.spans
            spans[index] = spans[index]._replace(text="".join(parts), name="")
        return outputs

    def _answers(self, jobs: list[_Job[Sentence]], search: Search) -> list[list[_Answer]]:
        """For each reading of each sentence. Of one that is too long, nothing is found."""
        asked = [(job, each) for job in jobs for each in self._readings(job.content)]
        sources = self.engine.encode(
            [f"{job.content.tag} {r.text}" if job.content.tag else r.text for job, r in asked],
            [] if self._may_split else [job.origin for job, _ in asked],
        )
        most = self.engine.max_length - self._may_split  # one that fills the limit was cut
        fitting = [
            ids if len(ids) <= most or len(job.content.text.strip()) < 2 else []
            for ids, (job, _) in zip(sources, asked, strict=True)
        ]
        found = self.engine.search(fitting, search, [job.seed for job, _ in asked])
        answers: dict[int, list[_Answer]] = {id(job): [] for job in jobs}
        for (job, reading), source, translations in zip(asked, fitting, found, strict=True):
            answers[id(job)].append(_Answer(reading, source, translations if source else []))
        return list(answers.values())

    def _readings(self, sentence: Sentence) -> list[Reading]:
        """None for a sentence that is copied."""
        if not has_letters("".join(sentence.parts)) and (self.handling.protect or sentence.spans):
            return []
        if not self.handling.protect:
            return [reading_of(sentence, sentence.parts, {})]
        return readings_of(sentence, self.engine.model.vocabulary, self.language)

    def _outputs(self, sentence: Sentence, answers: list[_Answer], search: Search) -> list[Output]:
        """A sentence's translations, from the reading that went best. None if it is too long."""
        if not answers:
            return [Output("" if is_blank(sentence.text) else sentence.copied(), 0.0, [])]
        if not all(answer.found for answer in answers):
            return []

        def merit(answer: _Answer) -> tuple[bool, float]:
            reading, best = answer.reading, answer.found[0]
            copied = 0 < len(reading.copies_in(best.text)) == len(reading.stand_ins)
            per_token = best.score * (len(best.ids) - 1) ** (search.length_penalty - 1)
            return reading.needs_stand_ins, per_token + STAND_IN_MARGIN * copied

        for reading, source, found in sorted(answers, key=merit)[::-1]:
            write = partial(written_out, self.engine, self.handling.glossary, reading, sentence.tag)
            texts = [write(source, each) for each in found]
            if texts[0] is not None:
                break
        return [
            Output(text, each.score, [(source, each.ids)])
            for text, each in zip(texts, found, strict=True)
            if text is not None
        ]

    def _another_try(self, job: _Job[Sentence], outputs: list[Output]) -> Passage | None:
        """In parts, if it met a limit, or with the numbers that it lost as spans."""
        sentence, model = job.content, self.engine.model
        if not outputs:
            return in_parts(sentence)
        is_cut = any(ids[-1] != model.target_vocabulary.end_id for _, ids in outputs[0].pairs)
        words = " ".join(sentence.parts).split()
        if is_cut and self._may_split and (len(words) > 1 or len("".join(words)) > LONGEST_WORD):
            return in_parts(sentence)
        if self.handling.protect:
            spans = lost_literals(sentence, outputs[0].text, model.vocabulary)
            if glossary := self.handling.glossary:
                spans = glossary.outside_terms(spans, sentence.text)
            if spans:
                return Passage([sentence.with_spans(spans)], ["", ""])
            _warn_of_numbers(sentence.text, outputs[0].text, job.origin)
        if is_cut and job.origin:
            log.warning(f"{job.origin}: the translation is cut off at the length limit.")
        return None


def _pairs(outputs: list[Output]) -> list[tuple[list[int], list[int]]]:
    return [pair for each in outputs for pair in each.pairs]


def _combinations(options: list[list[Output]], search: Search) -> list[tuple[float, list[Output]]]:
    """The best ways to choose a translation for each sentence, or else one for each draw.

    A score is the log probability / length ** length_penalty of all sentences together. The lengths
    are those of each sentence's first translation, so that the best ones make the best whole.
    """
    if len(options) == 1:
        return [(each.score, [each]) for each in options[0]]
    lengths = np.array([sum(len(ids) - 1 for _, ids in each[0].pairs) for each in options])
    weights = ((lengths / max(1, lengths.sum())) ** search.length_penalty).tolist()
    ways: list[dict[int, int]]  # the ranks other than 0, by sentence
    if search.sample:
        draws = range(max(map(len, options)))
        ways = [{at: draw % len(each) for at, each in enumerate(options)} for draw in draws]
    else:
        best: list[tuple[float, dict[int, int]]] = [(0.0, {})]  # each with what it loses
        for at, (weight, outputs) in enumerate(zip(weights, options, strict=True)):
            best += [
                (loss + weight * (outputs[0].score - each.score), ranks | {at: rank})
                for place, (loss, ranks) in enumerate(best, 1)
                for rank, each in enumerate(outputs[1 : search.n_best // place], 1)
            ]
            best = sorted(best, key=lambda each: each[0])[: search.n_best]
        ways = [ranks for _, ranks in best]
    chosen = [[each[ranks.get(at, 0)] for at, each in enumerate(options)] for ranks in ways]
    return [(float(np.dot(weights, [each.score for each in way])), way) for way in chosen]


def _warn_of_numbers(source: str, translation: str, origin: Origin | None) -> None:
    if origin and (lacking := lacking_numbers(source, translation)):
        named = shorten(", ".join(number[:30] for number in lacking), 80, placeholder=" ...")
        noun = "numbers" if len(lacking) > 1 else "number"
        log.warning(f"{origin}: the translation lacks or changes the {noun} {named}.")
