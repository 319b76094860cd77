"""A sentence as a model is used to it: in ordinary case, and without its protected spans."""

import re
import unicodedata
from typing import NamedTuple

from heedful.pipeline.inference.texts.number_check import NUMBER_WORD, lacking_numbers
from heedful.pipeline.inference.texts.protected import LETTER, Kind, Span
from heedful.pipeline.inference.texts.sentences import Sentence
from heedful.preprocessing.tokenization.vocabulary import Vocabulary

# Stand-ins, which a model reads as a number or a name, and is likely to copy or to translate.
_NUMBERS, _NAMES = "456789", "XYZQJK"
_COUNTS = re.compile(
    r"%[^A-Za-z]*l*[diuf]|(?i:count|num|total|amount)|\{n\}|:[^}]*[df]\}|^[-+−$€£]*\d"
)
_SMALL_WORDS = re.compile("..?.?|from|into|near|onto|over|upon|with")  # lower case in a headline
_IN_CAPITALS = re.compile(r"\b[A-ZÀ-ÞΑ-ΩЁА-Я]{2,}\b")
_ARGUMENT = re.compile(r"\$\d\b(?![.,]\d)")  # or a price, which may stay as it is
_WORD = re.compile(r"[^\W\d_]+")
_BEFORE_NO_SPACE = re.compile(r"[.,;:!?)…]+(\s|$)")
_ENDS_IN_A_WORD = re.compile(rf"{LETTER}$")


class Mark(NamedTuple):
    span: Span
    at: int  # in the reading's text
    spaced: tuple[bool, bool]  # whether the source has a space before it, and after it


class Reading(NamedTuple):
    text: str
    marks: list[Mark]  # the spans that were taken out
    stand_ins: dict[str, Mark]  # the words that were put in the place of others
    in_capitals: bool = False
    as_written: str = ""  # its text in the case of the source
    stop: str = "."  # in the place of one that ends the translation

    @property
    def needs_stand_ins(self) -> bool:
        """Whether one starts the sentence, which would else start in the middle."""
        return self.text[:1] in self.stand_ins and self.text[1:].lstrip(" '’")[:1].islower()

    def copies_in(self, translation: str) -> dict[str, list[tuple[int, int]]]:
        """The places of each stand-in that it has."""
        found = {word: list(_as_words(word).finditer(translation)) for word in self.stand_ins}
        return {word: [copy.span() for copy in each] for word, each in found.items() if each}


def readings_of(sentence: Sentence, vocabulary: Vocabulary, language: str | None) -> list[Reading]:
    """One with no spans, and where some have a word's place, another with stand-ins for those.

    A headline and a word in capitals may be names, so they are read both as they are and recased.
    """
    parts = sentence.parts
    text, cases = " ".join(parts), [parts]
    if _IN_CAPITALS.fullmatch(text.strip()) and _is_rare(text.strip(), vocabulary):
        return []  # an acronym alone is copied
    if in_capitals := _is_in_capitals(text):
        cases = [_in_ordinary_case(parts, vocabulary, language, _WORD)]
    elif _is_a_headline(text) and language not in ("de", "lb"):  # whose nouns have capitals
        cases.append(_in_ordinary_case(parts, vocabulary, language, _WORD))
    elif any(len(word) > 1 and word.isupper() for word in text.split()):
        cases.append(_in_ordinary_case(parts, vocabulary, language, _IN_CAPITALS))
    stand_ins, last = _stand_ins(sentence.spans, text), text.rstrip()[-1]
    # A model ends all with a full stop, also a heading or a sentence that goes on.
    stop = last if last in ",;:" else "" if _ENDS_IN_A_WORD.match(last) else "."
    return [
        reading_of(sentence, each, words)._replace(
            in_capitals=in_capitals, as_written=text, stop=stop
        )
        for words in ([{}, stand_ins] if stand_ins else [{}])
        for text in [reading_of(sentence, parts, words).text]
        for each in cases[: 1 + (cases[-1] != cases[0])]
    ]


def lost_literals(sentence: Sentence, translation: str, vocabulary: Vocabulary) -> list[Span]:
    """Its numbers and the acronyms that the model does not know, if the translation lacks any."""

    def found(pattern: re.Pattern[str]) -> list[re.Match[str]]:
        return [each for at in sentence.stretches for each in pattern.finditer(sentence.text, *at)]

    stand_out = not _is_in_capitals(" ".join(sentence.parts))
    acronyms = [each for each in found(_IN_CAPITALS) if stand_out and _is_rare(each[0], vocabulary)]
    is_lost = any(each[0] not in translation for each in [*acronyms, *found(_ARGUMENT)])
    if not is_lost and not lacking_numbers(sentence.text, translation):
        return []
    return [Span(each[0], Kind.WORD, "", *each.span()) for each in [*acronyms, *found(NUMBER_WORD)]]


def capitals(text: str) -> str:
    return text.replace("ß", "ẞ").upper()  # SS would make one word of Maße and Masse


def _is_in_capitals(text: str) -> bool:
    """To `str.isupper`, so is Chinese or Arabic with a word such as DVD. Many type ß among them."""
    text = text.replace("ß", "")
    if not text.isupper():
        return False
    categories = list(map(unicodedata.category, text))
    return categories.count("Lu") > 1 and "Lo" not in categories


def _is_a_headline(text: str) -> bool:
    words = [word for word in text.split() if word[0].isalpha()]
    small = [word for word in words if word.islower()]
    return 2 * len(small) < len(words) > 1 and all(map(_SMALL_WORDS.fullmatch, small))


def _is_rare(word: str, vocabulary: Vocabulary) -> bool:
    """Whether the vocabulary all but spells it, in any case."""
    tokens = min(map(len, vocabulary.encode([word, word.title(), word.lower()])))
    return tokens > 1 and 2 * tokens >= len(word)


def reading_of(sentence: Sentence, parts: list[str], words: dict[Span, str]) -> Reading:
    text, stand_ins = parts[0], {}
    marks: list[Mark] = []
    for span, after in zip(sentence.spans, parts[1:], strict=True):
        sides = sentence.text[span.start - 1 : span.start], sentence.text[span.end : span.end + 1]
        spaced = sides[0].isspace(), sides[1].isspace()
        if span in words:
            if _ENDS_IN_A_WORD.search(text[-1:]):
                text += " "
            stand_ins[words[span]] = Mark(span, len(text), spaced)
            text += words[span]
        else:
            if span.kind is Kind.WORD:  # a comma that would be left over goes with it
                if after[:1] in (",", ":") and not text.strip():
                    span, after = span._replace(text=span.text + after[0]), after[1:]
                    spaced = spaced[0], after[:1].isspace()
                elif text.endswith((", ", ": ")) and _BEFORE_NO_SPACE.match(after):
                    span, text = span._replace(text=text[-2:] + span.text), text[:-2]
            if _BEFORE_NO_SPACE.match(after):
                text, last = text.rstrip(), len(marks)
                while last and marks[last - 1].at > len(text):
                    last -= 1
                marks[last:] = [mark._replace(at=len(text)) for mark in marks[last:]]
            marks.append(Mark(span, len(text), spaced))
        parts_words = span.kind in (Kind.WORD, Kind.POINT)  # as <br> does, and <b> does not
        if parts_words and _ENDS_IN_A_WORD.search(text[-1:]) and re.match(LETTER, after):
            text += " "
        text += after
    return Reading(text, marks, stand_ins, as_written=text)


def _stand_ins(spans: list[Span], text: str) -> dict[Span, str]:
    """For all spans that have a word's place, or for none."""
    if not (wanting := [span for span in spans if span.kind is Kind.WORD]):
        return {}
    taken = set(_as_words(*_NUMBERS, *_NAMES).findall(text))
    numbers, names = ((each for each in kind if each not in taken) for kind in (_NUMBERS, _NAMES))
    words = {span: next(numbers if _COUNTS.search(span.text) else names, "") for span in wanting}
    return words if all(words.values()) else {}


def _as_words(*words: str) -> re.Pattern[str]:
    return re.compile(rf"(?<!{LETTER})(?:{'|'.join(words)})(?!{LETTER})")


def _in_ordinary_case(
    parts: list[str], vocabulary: Vocabulary, language: str | None, words: re.Pattern[str]
) -> list[str]:
    """Each word in the case that takes the fewest tokens, since a vocabulary has what is common."""
    is_first, is_mixed = True, not _is_in_capitals(" ".join(parts))

    def recased(found: re.Match[str]) -> str:
        nonlocal is_first
        word = found[0].replace("İ", "i").lower()
        forms = [word, found[0][0] + word[1:], found[0]]
        if is_first or (word == "i" and language in (None, "en")):
            del forms[0]
        elif found.string[found.start() - 1 : found.start()] in ("'", "’"):
            return word
        is_first = False
        if not words.fullmatch(found[0]):
            return found[0]
        if is_mixed and found[0].isupper() and len(word) > 1:  # it may be an acronym, as US is
            forms.insert(0, found[0])
        sizes = [(vocabulary.unk_id in ids, len(ids)) for ids in vocabulary.encode(forms)]
        return forms[sizes.index(min(sizes))]

    return [_WORD.sub(recased, part) for part in parts]
