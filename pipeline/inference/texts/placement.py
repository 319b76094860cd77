"""Puts a sentence's protected spans into its translation, where the model's attention says.

A translation is U words and punctuation marks. A cut is one of the U + 1 places around them, and a
boundary one of the S + 1 places around the source's tokens.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from heedful.pipeline.inference.search.engine import Translation, TranslationEngine
from heedful.pipeline.inference.texts.glossary import Glossary
from heedful.pipeline.inference.texts.protected import IN_A_WORD, NO_SPACE, Kind, Span
from heedful.pipeline.inference.texts.readings import Mark, Reading, capitals
from heedful.preprocessing.utils.arrays import Array

LONGEST_WORD = 30  # characters; more are a sentence with no spaces
MOST_REORDERED = 100  # spans in a sentence; more keep the order of the source
LEAST_SHARE = 0.2  # of a word's attention, for it to be the translation of a stand-in or a term
INSIDE = 0.7  # of the most that any word looks into a pair of tags, for a word to belong there
SMOOTHING = 0.05  # added to the attention that a token gets in all, so an ignored one says little

_WORD = re.compile(rf"{IN_A_WORD}+(?:[-'’.,]{IN_A_WORD}+)*")
_ADDRESS = re.compile(r"(?!<)\S*(://|www\.|\w@\w)\S*(?<![>)\ufdd1])")
_GLUED = re.compile(r"(?<=\w)[-/'’]?\ufdd2|\ufdd3[-/'’.:]?(?=\w)")  # those enclose an address


def written_out(
    engine: TranslationEngine,
    glossary: Glossary | None,
    reading: Reading,
    tag: str,
    source: list[int],
    found: Translation,
) -> str | None:
    """The translation of a reading, as that of its sentence. None if a stand-in went wrong."""
    recase, text = capitals if reading.in_capitals else str, found.text
    if text.endswith(".") and "." not in text[-4:-1] and len(text) > 1:  # as in z.B. or ...
        text = text[:-1] + reading.stop
    terms = glossary.terms(reading.as_written, text) if glossary else []
    lacks_terms = any(len(term.copies) < len(term.sources) for term in terms)
    if not reading.marks and not reading.stand_ins and not lacks_terms:
        return recase(text)
    starts, weights = _aligned_words(engine, source, found)
    edges = list(pairwise([*starts, len(text)]))

    def tokens(at: int) -> int:
        """The boundary at a character of the source. Past the model's limit it is the last."""
        before = f"{tag} {reading.text[: min(at, LONGEST_WORD * engine.max_length)]}".strip()
        return min(len(engine.model.vocabulary.encode([before])[0]), int(weights.shape[1]))

    weights[:, : tokens(0)] = 0
    weights /= weights.sum(1, keepdims=True) + 1e-9
    copies = reading.copies_in(text)
    if any(len(each) > 1 for each in copies.values()):
        return None
    places = {word: each[0] for word, each in copies.items()}
    for word, mark in reading.stand_ins.items():
        columns = slice(tokens(mark.at), tokens(mark.at + len(word)))
        if word not in places:  # it was translated, as 5 may be to "five"
            shares = weights[:, columns].sum(1) * [_is_wordy(text[at : at + 1]) for at in starts]
            if shares.max(initial=0) < LEAST_SHARE:
                return None
            start, end = edges[int(shares.argmax())]
            places[word] = start, start + len(text[start:end].rstrip())
        row = bisect_right(starts, places[word][0]) - 1
        weights[row] = 0
        weights[row, columns] = 1
    in_order = sorted(places, key=places.__getitem__)
    positional = [word for word, mark in reading.stand_ins.items() if mark.span.is_positional]
    overlap = any(places[one][1] > places[other][0] for one, other in pairwise(in_order))
    if overlap or [word for word in in_order if word in positional] != positional:
        return None

    def words(start: int, end: int) -> str:
        pieces: list[str] = []
        for word in (word for word in in_order if start <= places[word][0] < end):
            pieces += recase(text[start : places[word][0]]), _shown(reading.stand_ins[word].span)
            start = places[word][1]
        return "".join([*pieces, recase(text[start:end])])

    placer = _Placer(
        reading.marks,
        [tokens(mark.at) for mark in reading.marks],
        weights,
        source=_Extent(tokens(0), tokens(_end_of_words(reading.text)), tokens(len(reading.text))),
        target=_Extent(0, bisect_right(starts, _end_of_words(text) - 1), len(starts)),
    )
    written = [words(*each) for each in edges]
    if lacks_terms and starts:  # of a term's sources, those that its copies looked at are done
        taken = [*places.values(), *(copy for term in terms for copy in term.copies)]
        is_free = np.array([_is_wordy(text[at : at + 1]) for at in starts])
        for start, end in taken:
            is_free[bisect_right(starts, start) - 1 : bisect_left(starts, end)] = False
        for target, sources, met in terms:
            of_copies = weights[[bisect_right(starts, start) - 1 for start, _ in met]].sum(0)
            sources.sort(key=lambda at: -of_copies[tokens(at[0]) : tokens(at[1])].sum())
            for start, end in sources[len(met) :]:
                shares = weights[:, tokens(start) : tokens(end)].sum(1) * is_free
                shown = recase(target) if target.islower() else target
                rows = _put_term(shown, written, shares, len(reading.text[start:end].split()))
                is_free[rows] = False
    joined = _joined(written, placer.place(0, len(reading.marks), 0, len(starts)))
    return _GLUED.sub(" ", joined).replace("\ufdd2", "").replace("\ufdd3", "")


def _put_term(target: str, words: list[str], shares: Array, most: int) -> list[int]:
    """In the place of at most so many words, which looked at its source. It returns their rows."""
    best = int(shares.argmax())
    least = max(LEAST_SHARE, INSIDE * shares[best])
    near = (row for row in (-shares).argsort(kind="stable")[:most] if abs(row - best) < most)
    rows, word = sorted(row for row in near if shares[row] >= least), words[best].rstrip()
    if best == 0 and target.islower() and word[:1].isupper():
        target = target[0].upper() + target[1:]
    if shares[best] and word.lower().endswith(target.lower()) and len(word) > len(target) + 2:
        target, rows = f"{word[: -len(target)].rstrip('-')}-{target}", [best]  # a compound
    if not rows:  # the model left it out
        words[best] = target + ("" if NO_SPACE.match(target) else " ") + words[best]
    for row in rows:
        words[row] = target + " " * words[row].endswith(" ") if row == rows[-1] else ""
    return rows or [best]


def _shown(span: Span) -> str:
    return f"\ufdd2{span.text}\ufdd3" if _ADDRESS.fullmatch(span.text) else span.text


class _Extent(NamedTuple):
    start: int
    last_word: int  # where it ends, so that only punctuation follows
    end: int


def _end_of_words(text: str) -> int:
    return next((at for at in range(len(text), 0, -1) if _is_wordy(text[at - 1])), 0)


def _is_wordy(character: str) -> bool:
    return character.isalnum() or bool(_WORD.match(character))


def _aligned_words(
    engine: TranslationEngine, source: list[int], found: Translation
) -> tuple[list[int], Array]:
    """The character at which each word starts, and the (U, S) attention of the words."""
    text, attention = found.text, engine.attention(source, found.ids)
    within = {at for word in _WORD.finditer(text) for at in range(word.start() + 1, word.end())}
    starts: list[int] = []
    rows: list[Array] = []
    for count, row in enumerate(attention):
        before = engine.model.target_vocabulary.decode(found.ids[: count + 1])
        at = len(before) + (text[len(before) : len(before) + 1] == " ")
        is_new = text.startswith(before) and at < len(text) and at not in within
        if not starts or (is_new and at > starts[-1]):
            starts.append(at)
            rows.append(row)
        else:
            rows[-1] = rows[-1] + row
    return starts, np.array(rows).reshape(len(rows), attention.shape[1])


@dataclass
class _Placer:
    """A pair of tags goes around the words that looked into it. All other spans keep their order.

    What a pair holds is placed within its words, and no two pairs overlap, so tags nest as before.
    """

    marks: list[Mark]
    boundaries: list[int]
    weights: Array
    source: _Extent
    target: _Extent

    def __post_init__(self) -> None:
        self.partners = _partners(self.marks) if len(self.marks) <= MOST_REORDERED else {}

    def place(self, index: int, stop: int, low: int, high: int) -> Iterator[tuple[int, Mark]]:
        """The marks from `index` to `stop`, each with its cut, in the order of the translation."""
        pairs = []
        while index < stop:
            if index in self.partners:
                pairs.append(index)
            else:
                cut = self._cut(index, low, high)
                yield from self._place_pairs(pairs, low, cut)
                yield cut, self.marks[index]
                pairs, low = [], cut
            index = self.partners.get(index, index) + 1
        yield from self._place_pairs(pairs, low, high)

    def _place_pairs(self, pairs: list[int], low: int, high: int) -> Iterator[tuple[int, Mark]]:
        free, taken = [(low, high)], []
        for opening in pairs:
            options = [(self._around(opening, *each), each) for each in free]
            (_, start, end), chosen = max(options, key=lambda option: option[0][0])
            free.remove(chosen)
            free += (chosen[0], start), (end, chosen[1])
            taken.append((start, end, opening))
        for start, end, opening in sorted(taken):
            yield start, self.marks[opening]
            yield from self.place(opening + 1, self.partners[opening], start, end)
            yield end, self.marks[self.partners[opening]]

    def _around(self, opening: int, low: int, high: int) -> tuple[float, int, int]:
        """The best run of words between two cuts for a pair, after how good it is."""
        closing = self.partners[opening]
        first, last = self.boundaries[opening], self.boundaries[closing]
        is_whole = first <= self.source.start and last >= self.source.last_word
        if first >= last or low == high or is_whole:
            start = self._cut(opening + (closing > opening + 1 and first >= last), low, high)
            end = max(start, self._cut(closing, low, high)) if is_whole else start
            return (end - start if is_whole else -np.inf), start, end
        shares = self.weights[:, first:last].sum(1)
        if last <= self.source.last_word:
            shares[self.target.last_word :] = 0
        sums = np.append(0, (shares[low:high] - shares.max() * INSIDE).cumsum())
        gains = np.where(np.tri(len(sums), dtype=bool), -np.inf, sums - sums[:, None])
        start, end = divmod(int(gains.argmax()), len(sums))
        return float(gains.max()), low + start, low + end

    def _cut(self, index: int, low: int, high: int) -> int:
        """The cut that leaves the least attention on the wrong side, above all its neighbours'."""
        boundary, (start, last_word, end) = self.boundaries[index], self.source
        if boundary <= start:
            return low
        if boundary >= last_word:
            before_stop = boundary == last_word and (
                last_word < end or self.marks[index].span.kind is Kind.WORD
            )
            return min(high, max(low, self.target.last_word if before_stop else self.target.end))
        offsets = np.arange(self.weights.shape[1]) - boundary + 0.5  # below 0 to its left
        pull = self.weights / (self.weights.sum(0) + SMOOTHING) @ (1 / offsets)
        costs = np.append(0, pull.cumsum())
        return low + int(costs[low : max(low, min(high, self.target.last_word)) + 1].argmin())


def _partners(marks: list[Mark]) -> dict[int, int]:
    """For each opening tag that may move as one with its closing tag, the index of that."""
    partners, opened = {}, []
    positional = [index for index, mark in enumerate(marks) if mark.span.is_positional]
    for index, (span, _, _) in enumerate(marks):
        if span.kind is Kind.OPENING:
            opened.append(index)
        elif span.kind is Kind.CLOSING:
            while opened and marks[opened[-1]].span.name != span.name:
                opened.pop()
            if opened:
                opening = opened.pop()
                if len(positional) < 2 or not any(opening < each < index for each in positional):
                    partners[opening] = index
    return partners


def _joined(words: list[str], placed: Iterator[tuple[int, Mark]]) -> str:
    """A space stays outside a pair of tags. Each word holds the space that follows it."""
    text, opening, last, space = "", "", "", False  # `last` is the latest character of no tag
    at_cut: dict[int, list[Mark]] = {}
    for cut, mark in placed:
        at_cut.setdefault(cut, []).append(mark)
    for cut, word in enumerate([*words, ""]):
        wanted = False  # a space, by the span before
        for span, _, (before, after) in at_cut.get(cut, ()):
            if span.kind is Kind.OPENING or (span.kind is Kind.CLOSING and opening):
                opening += span.text
            elif span.kind is Kind.CLOSING:
                text += span.text
            else:
                is_word = span.kind is Kind.WORD
                spaced = before or (is_word and (space or bool(_WORD.match(last))))
                spaced = spaced and not (NO_SPACE.match(last) and span.text[0] in "{%$")
                if last and spaced and span.text[0] not in ",:":
                    text += " "
                text += opening + _shown(span)
                opening, last = "", span.text[-1]
                wanted = after or (is_word and bool(_WORD.match(word)))
                wanted = wanted and not (NO_SPACE.match(word) and span.text[0] in "{%$")
        if word and last and (space or (wanted and (not cut or _is_wordy(word[0])))):
            text += " "
        text += opening + word.rstrip(" ")
        opening, last = "", word.rstrip(" ")[-1:] or last
        space = word.endswith(" ") if word else space
    return text
