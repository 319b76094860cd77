"""Where two texts differ, word by word."""

import re
from difflib import SequenceMatcher

from heedful.preprocessing.reporting.blocks import Mark, Marked, Piece, clipped
from heedful.preprocessing.tokenization.training import CJK_CHARACTER
from heedful.preprocessing.utils.text import THAI_TO_KHMER

# Punctuation, and the characters of scripts with no spaces, each stand alone.
_ALONE = rf"!-/:-@\[-`{{-~¡«»¿،؛؟।\u2010-\u2027\u3001-\u303f\uff01-\uff20{THAI_TO_KHMER}"
_ALONE += CJK_CHARACTER.pattern[1:-1]
_WORD = re.compile(rf"[{_ALONE}]|[^\s{_ALONE}]+")


def differences(reference: str, output: str) -> tuple[Marked, Marked]:
    """Each text, with the words marked that the other does not have at that place."""
    texts = clipped(reference), clipped(output)
    words = [list(_WORD.finditer(text)) for text in texts]
    wanted, given = ([word[0] for word in side] for side in words)
    matcher = SequenceMatcher(None, wanted, given)
    changes = [change for change in matcher.get_opcodes() if change[0] != "equal"]
    return (
        _marked(texts[0], words[0], [change[1:3] for change in changes], "missed"),
        _marked(texts[1], words[1], [change[3:] for change in changes], "wrong"),
    )


def _marked(
    text: str,
    words: list[re.Match[str]],
    runs: list[tuple[int, int]],
    mark: Mark,
) -> Marked:
    pieces, done = [], 0
    for first, past in runs:
        if first < past:
            start, end = words[first].start(), words[past - 1].end()
            pieces += [Piece(text[done:start]), Piece(text[start:end], mark)]
            done = end
    return [*pieces, Piece(text[done:])]
