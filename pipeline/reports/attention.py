"""Attention between words, small enough for a page."""

import base64
import math
import unicodedata
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from tokenizers import decoders

from heedful.pipeline.inference.encoding import TextEncoder
from heedful.pipeline.inference.search.engine import Alignment
from heedful.pipeline.model import Model
from heedful.preprocessing.reporting.blocks import (
    Attention,
    AttentionMap,
    Example,
    Section,
)
from heedful.preprocessing.tokenization.training import CJK_CHARACTER
from heedful.preprocessing.tokenization.vocabulary import Vocabulary
from heedful.preprocessing.tokenization.windows import start_of
from heedful.preprocessing.utils.text import short

EXAMPLES = 3
WEIGHTS = 600_000  # of all examples, at a byte each
MOST_TOKENS = 64

_WORD_MARKS = "▁Ġ"


def attention_block(
    model: Model, looks: Iterable[tuple[Example, Alignment]], sides: tuple[str, str], caption: str
) -> Attention | None:
    maps, room, layers, heads = [], WEIGHTS, 0, 0
    for about, (source, target, weights) in looks:
        source, columns = words_of(source, model.vocabulary)
        target, rows = words_of(target, model.target_vocabulary)
        # A word gets the sum over its pieces, and gives the mean.
        sums = np.add.reduceat(np.add.reduceat(weights, columns, 3), rows, 2)
        means = sums / np.diff(rows, append=weights.shape[2])[:, None]
        if means.size <= room:
            room, (layers, heads) = room - means.size, means.shape[:2]
            packed = (255 * np.nan_to_num(means).clip(0, 1)).round().astype(np.uint8).tobytes()
            maps.append(AttentionMap(about, target, source, base64.b64encode(packed).decode()))
    return Attention(maps, layers, heads, sides, caption) if maps else None


def encoder_attention(model: Model | None, examples: Mapping[str, Sequence[str]]) -> Section:
    """Of a BERT, on the first few of these texts or pairs, by their places."""
    assert model is not None
    encoder, vocabulary = TextEncoder(model), model.vocabulary
    config = encoder.bert.config
    fitting = math.isqrt(WEIGHTS // (EXAMPLES * config.layers * config.heads))
    length = max(vocabulary.template.shortest_pair, min(MOST_TOKENS, fitting, model.max_length))
    looks = []
    for place, texts in list(examples.items())[:EXAMPLES]:
        parts = vocabulary.encode([start_of(text, length) for text in texts])
        alignment = encoder.attention(vocabulary.template.fit(parts, length)[0])
        looks.append((Example(place, {}, {}), alignment))
    caption = f"The model reads each of these texts anew, cut to {length} tokens."
    block = attention_block(model, looks, ("Word", "Attends to"), caption)
    return Section("Attention", [block] if block else [])


def words_of(tokens: list[str], vocabulary: Vocabulary) -> tuple[list[str], list[int]]:
    """The words that the tokens spell, and the first token of each."""
    decoder = vocabulary.tokenizer.decoder
    in_bytes = isinstance(decoder, decoders.ByteLevel)
    marks_starts = in_bytes or any(token.startswith("▁") for token in tokens)

    def is_letter(character: str) -> bool:
        if in_bytes and not character.isascii():
            return True
        return unicodedata.category(character)[0] in "LMN" and not CJK_CHARACTER.match(character)

    words: list[str] = []
    firsts: list[int] = []
    for place, token in enumerate(tokens):
        text = token.lstrip(_WORD_MARKS) if marks_starts else token.removeprefix("##")
        goes_on = (text == token) == marks_starts
        if goes_on and words and (not words[-1] or all(map(is_letter, words[-1][-1] + text[:1]))):
            words[-1] += text
        else:
            words.append(text)
            firsts.append(place)
    return [short(decoder.decode([word]) if in_bytes else word) or "␣" for word in words], firsts
