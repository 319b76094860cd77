"""Exact match and word F1 of an answer, as SQuAD's official scripts define them."""

import re
import string
import unicodedata
from collections import Counter
from collections.abc import Sequence

from heedful.preprocessing.tokenization.training import CJK_CHARACTER

_ARTICLE = re.compile(r"\b(?:a|an|the)\b")
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


def answer_scores(
    answer: str, references: Sequence[str], context: str, *, version_2: bool = False
) -> tuple[float, float]:
    """Each from 0 to 1, against the reference that fits best.

    In a Chinese or Japanese context each character counts as a word. The context decides, so that
    a Chinese name within English text is scored as the official script scores it.

    In `version_2`, a reference with no words does not count, and with none left only an answer
    with no words is right.
    """
    by_character = not context.isascii() and (
        len(CJK_CHARACTER.findall(context)) > len(CJK_CHARACTER.sub(" ", context).split())
    )
    words, *wanted = (_words(text, by_character) for text in (answer, *references))
    if version_2:
        wanted = [each for each in wanted if each]
        if not wanted:
            return float(not words), float(not words)
    return float(words in wanted), max((_f1(words, each) for each in wanted), default=0.0)


def _words(text: str, by_character: bool) -> list[str]:
    if by_character:
        text = "".join(c for c in text if unicodedata.category(c)[0] != "P")
        text = CJK_CHARACTER.sub(r" \g<0> ", text)
    return _ARTICLE.sub(" ", text.lower().translate(_NO_PUNCTUATION)).split()


def _f1(words: list[str], wanted: list[str]) -> float:
    shared = (Counter(words) & Counter(wanted)).total()
    return 2 * shared / (len(words) + len(wanted)) if shared else 0.0
