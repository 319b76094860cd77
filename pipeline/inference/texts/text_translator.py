"""Whole texts in, whole texts out: paragraphs, capitals, markup and numbers."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from heedful.pipeline.inference.search.engine import (
    Alignment,
    Origin,
    Search,
    Translation,
    TranslationEngine,
    is_blank,
)
from heedful.pipeline.inference.texts.number_check import lacking_numbers
from heedful.pipeline.inference.texts.placement import written_out
from heedful.pipeline.inference.texts.readings import Reading, readings_of
from heedful.pipeline.inference.texts.sentences import Sentence, passage_of
from heedful.preprocessing.readers.languages import language_code

log = logging.getLogger(__name__)

# How much less likely a token may be, in nats, in a translation that copies its stand-ins.
STAND_IN_MARGIN = 0.2
NAMED_NUMBERS = 5  # in one warning


@dataclass(frozen=True, kw_only=True)
class Handling:
    split: bool = True
    protect: bool = True
    language: str | None = None  # None is that of the model's sources


class Output(NamedTuple):
    text: str
    score: float
    pairs: list[tuple[list[int], list[int]]]  # of each sentence, the ids read and written

    def as_dict(self) -> dict[str, Any]:
        return {"text": self.text, "score": self.score}


class _Request(NamedTuple):
    """A reading of a sentence of a text."""

    text: int
    sentence: int
    tag: str
    reading: Reading


class TextTranslator:
    def __init__(self, engine: TranslationEngine, handling: Handling) -> None:
        self.engine, self.handling, model = engine, handling, engine.model
        of_files = model.info.get("layout", {}).get("languages") or [None]
        stored: str | None = model.settings.get("language") or of_files[0]
        self.language = stored if handling.language is None else language_code(handling.language)

    def translate(
        self, texts: Sequence[str], search: Search, origins: Sequence[Origin] = (), first: int = 0
    ) -> list[list[Output]]:
        """The best translations of each text. Samples follow from its number, counted from `first`.

        There are warnings only if `origins` says where the texts are from.
        """
        split, protect = self.handling.split, self.handling.protect
        passages = [
            passage_of(text, split=split, protect=protect, language=self.language) for text in texts
        ]
        requests = [
            _Request(row, index, sentence.tag, reading)
            for row, passage in enumerate(passages)
            for index, sentence in enumerate(passage.sentences)
            for reading in self._readings(sentence)
        ]
        sources = self.engine.encode(
            [
                f"{each.tag} {each.reading.text}" if each.tag else each.reading.text
                for each in requests
            ],
            [
                origins[each.text] if origins and not each.reading.stand_ins else None
                for each in requests
            ],
        )
        found = self.engine.search(
            sources, search, [(first + each.text, each.sentence) for each in requests]
        )
        answers: dict[tuple[int, int], list[tuple[_Request, list[int], list[Translation]]]] = {}
        for answer in zip(requests, sources, found, strict=True):
            answers.setdefault(answer[0][:2], []).append(answer)
        results = []
        for row, passage in enumerate(passages):
            options = [
                self._outputs(answers[row, index], search)
                if (row, index) in answers
                else [Output("" if is_blank(sentence.text) else sentence.text.strip(), 0.0, [])]
                for index, sentence in enumerate(passage.sentences)
            ]
            results.append(
                [
                    Output(passage.joined([each.text for each in chosen]), score, _pairs(chosen))
                    for score, chosen in _combinations(options, search)
                ]
            )
            if protect and origins:
                _warn_of_numbers(passage.sentences, options, origins[row])
        return results

    def align(self, output: Output, origin: Origin) -> Alignment:
        """The sentences lie along the diagonal, as many as the model's limit on a source holds."""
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

    def _readings(self, sentence: Sentence) -> list[Reading]:
        """None for a sentence that is copied."""
        if not self.handling.protect:
            return [Reading(sentence.text, [], {})]
        if not sentence.has_letters:
            return []
        return readings_of(sentence, self.engine.model.vocabulary, self.language)

    def _outputs(
        self, answers: list[tuple[_Request, list[int], list[Translation]]], search: Search
    ) -> list[Output]:
        """A sentence's translations, from the reading that went best."""
        plain = _per_token(answers[0][2][0], search)
        for request, source, found in reversed(answers):
            reading = request.reading
            copied = len(reading.copies_in(found[0].text)) == len(reading.stand_ins)
            is_worse = _per_token(found[0], search) + STAND_IN_MARGIN * copied < plain
            if is_worse and not reading.needs_stand_ins:
                continue
            texts = [written_out(self.engine, reading, source, request.tag, each) for each in found]
            if texts[0] is not None:
                break
        return [
            Output(text, each.score, [(source, each.ids)])
            for text, each in zip(texts, found, strict=True)
            if text is not None
        ]


def _per_token(found: Translation, search: Search) -> float:
    return float(found.score * (len(found.ids) - 1) ** (search.length_penalty - 1))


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


def _warn_of_numbers(
    sentences: list[Sentence], options: list[list[Output]], origin: Origin
) -> None:
    lacking = [
        number
        for sentence, outputs in zip(sentences, options, strict=True)
        for number in lacking_numbers(sentence.text, outputs[0].text)
    ]
    if lacking:
        named = ", ".join(number[:30] for number in lacking[:NAMED_NUMBERS])
        if len(lacking) > NAMED_NUMBERS:
            named += f" and {len(lacking) - NAMED_NUMBERS:,} more"
        noun = "numbers" if len(lacking) > 1 else "number"
        log.warning(f"{origin}: the translation lacks or changes the {noun} {named}.")
