"""Training a vocabulary: BPE or whole words for translation, WordPiece for BERT.

The same text always gives the same vocabulary. Wherever the trainers of `tokenizers` would follow
the order of a hash map, we hand them a sorted list instead.
"""

import json
import logging
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.tokenization.importing import bert_tokenizer
from heedful.preprocessing.tokenization.template import BERT_SPECIALS, TRANSLATION_SPECIALS
from heedful.preprocessing.tokenization.vocabulary import (
    NO_BREAK_SPACES,
    WORD_MARK,
    Vocabulary,
)
from heedful.preprocessing.utils.text import THAI_TO_KHMER

log = logging.getLogger(__name__)

SAMPLE_CHARACTERS = 16_000_000  # a larger corpus is sampled down to this
LARGEST_DEFAULT_SIZE = 32_000

_BYTE_TOKENS = [f"<0x{byte:02X}>" for byte in range(256)]
_SMALLEST_SIZE_WITH_BYTES = 400
_ESCAPED_WORD_MARK = "\ufdd0"  # a noncharacter, which Unicode sets aside for such internal use
_CJK = "\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0003134f"
CJK_CHARACTER = re.compile(f"[{_CJK}]")
_UNSPACED = re.compile(f"[{THAI_TO_KHMER}]")
_LONGEST_WORD = 100  # WordPiece makes a longer one unknown, since its time grows with the cube
_RUN = f".{{1,{_LONGEST_WORD}}}"
_DIVIDE = pre_tokenizers.Split(Regex(rf"{_RUN}(?!\p{{M}})|{_RUN}"), "isolated")  # not before a mark


def count_words(text: str) -> int:
    """Words between spaces, where each Chinese or Japanese character counts as a word."""
    return len((text if text.isascii() else CJK_CHARACTER.sub(" x ", text)).split())


def is_unspaced(word: str) -> bool:
    """Whether it has a script that is written without spaces."""
    return bool(CJK_CHARACTER.search(word) or _UNSPACED.search(word))


def default_size(words: int) -> int:
    """A vocabulary size that suits a corpus of so many words."""
    return min(LARGEST_DEFAULT_SIZE, _round_up(8 * math.sqrt(words) - 32))


def default_translation_size(words: int) -> int:
    """Smaller, since a translator scores every entry at every token, and BERT at few."""
    return min(default_size(words), _round_up(40 * math.cbrt(words)))


def train_subwords(
    texts: Iterable[str], *, size: int | None, words: int, lowercase: bool, strip_accents: bool
) -> Vocabulary:
    """Lossless BPE, in which characters outside the vocabulary are spelled as bytes."""
    tokenizer = _translation_tokenizer(texts, lowercase, strip_accents, split_cjk=False)
    counts = _count_pieces(texts, tokenizer)
    alphabet = _by_frequency(_count_characters(counts))
    reserved = [*TRANSLATION_SPECIALS.all, *_BYTE_TOKENS]
    if size is None:
        size = _size_with_room(default_translation_size(words), len(reserved) + len(alphabet))
    elif size < _SMALLEST_SIZE_WITH_BYTES:
        reserved = TRANSLATION_SPECIALS.all
        log.warning(
            "vocab_size=%d has no room for the 256 byte tokens, so unseen characters will be "
            "unknown. From vocab_size=%d on, all text survives.",
            size,
            _SMALLEST_SIZE_WITH_BYTES,
        )
    room = size - len(reserved)
    if len(alphabet) > room:
        alphabet = alphabet[: room * 3 // 4]
    model = _train_bpe(counts, size=size, reserved=reserved, alphabet=alphabet)
    merges = [tuple(merge) for merge in model["merges"]]
    tokenizer.model = models.BPE(
        model["vocab"], merges, unk_token=TRANSLATION_SPECIALS.unk, byte_fallback=True
    )
    tokenizer.add_special_tokens(TRANSLATION_SPECIALS.all)
    return Vocabulary(tokenizer)


def train_words(
    texts: Iterable[str], *, size: int | None, words: int, lowercase: bool, strip_accents: bool
) -> Vocabulary:
    """The most frequent words and punctuation marks. All others are unknown."""
    tokenizer = _translation_tokenizer(texts, lowercase, strip_accents, split_cjk=True)
    entries = [*TRANSLATION_SPECIALS.all, *_by_frequency(_count_pieces(texts, tokenizer))]
    ids = {entry: id_ for id_, entry in enumerate(entries[: size or LARGEST_DEFAULT_SIZE])}
    tokenizer.model = models.WordLevel(ids, unk_token=TRANSLATION_SPECIALS.unk)
    tokenizer.add_special_tokens(TRANSLATION_SPECIALS.all)
    return Vocabulary(tokenizer)


def train_wordpiece(
    texts: Iterable[str], *, size: int | None, words: int, lowercase: bool, strip_accents: bool
) -> Vocabulary:
    """BERT's kind of vocabulary, in which `##` marks a piece that continues a word."""

    def tokenizer_of(entries: Iterable[str], *, divide: bool) -> Tokenizer:
        tokenizer = bert_tokenizer(entries, lowercase=lowercase, strip_accents=strip_accents)
        steps = [tokenizer.normalizer, normalizers.NFC()]
        tokenizer.normalizer = normalizers.Sequence(steps)
        if divide:
            tokenizer.pre_tokenizer = pre_tokenizers.Sequence([tokenizer.pre_tokenizer, _DIVIDE])
        return tokenizer

    counts = _count_pieces(texts, tokenizer_of(BERT_SPECIALS.all, divide=False))
    too_long = [piece for piece in counts if len(piece) > _LONGEST_WORD]
    # Later text in such a script will have long runs. A few quoted names do not foretell that.
    unspaced = sum(count for piece, count in counts.items() if _UNSPACED.search(piece))
    divide = bool(too_long) or 1_000 * unspaced > sum(counts.values())
    for piece in too_long:
        count = counts.pop(piece)
        for part, _ in _DIVIDE.pre_tokenize_str(piece):
            counts[part] += count
    alphabet = _by_frequency(_count_characters(counts))
    inner = {character for piece in counts for character in piece[1:]}
    needed = len(BERT_SPECIALS.all) + len(alphabet) + len(inner)
    size = size or _size_with_room(default_size(words), needed)
    if needed > size:  # the rarest characters become unknown
        room = (size - len(BERT_SPECIALS.all)) * 3 // 4
        while len(alphabet) + len(inner) > room:
            inner.discard(alphabet.pop())
    reserved = [*BERT_SPECIALS.all, *sorted(f"##{character}" for character in inner)]
    ids = _train_bpe(
        counts, size=size, reserved=reserved, alphabet=alphabet, continuing_subword_prefix="##"
    )["vocab"]
    return Vocabulary(tokenizer_of(sorted(ids, key=ids.get), divide=divide))


def _translation_tokenizer(
    texts: Iterable[str], lowercase: bool, strip_accents: bool, *, split_cjk: bool
) -> Tokenizer:
    """A no-break space, if the texts have any, is a word, so its neighbours keep their tokens."""
    steps: list[Any] = [normalizers.Replace(WORD_MARK, _ESCAPED_WORD_MARK)]
    found = {space for text in texts for space in NO_BREAK_SPACES if space in text}
    spaces = {space: NO_BREAK_SPACES[space] for space in sorted(found)}
    for space, mark in spaces.items():
        steps.append(normalizers.Replace(Regex(rf"(?<=\S){space}(?=\S)"), f" {mark} "))
    if strip_accents:
        steps += [normalizers.NFD(), normalizers.Replace(Regex("[\u0300-\u036f]"), "")]
    if lowercase:
        steps.append(normalizers.Lowercase())
    alone = rf"\p{{P}}\p{{S}}{_CJK if split_cjk else ''}"
    tokenizer = Tokenizer(models.BPE())
    tokenizer.normalizer = normalizers.Sequence([*steps, normalizers.NFC()])
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.WhitespaceSplit(),
            pre_tokenizers.Metaspace(WORD_MARK),
            # A mark keeps the space before it, so splitting it off loses nothing.
            pre_tokenizers.Split(Regex(f"{WORD_MARK}?[{alone}&&[^{WORD_MARK}]]"), "isolated"),
        ]
    )
    tokenizer.decoder = decoders.Sequence(
        [
            decoders.ByteFallback(),
            decoders.Fuse(),
            decoders.Replace(WORD_MARK, " "),
            *(decoders.Replace(Regex(f" ?{mark} ?"), space) for space, mark in spaces.items()),
            decoders.Replace(_ESCAPED_WORD_MARK, WORD_MARK),
            decoders.Strip(" ", left=1),
        ]
    )
    return tokenizer


def _count_pieces(texts: Iterable[str], tokenizer: Tokenizer) -> Counter[str]:
    """How often each stretch that merges may not cross occurs. Each word is split only once."""
    words: Counter[str] = Counter()
    for text in texts:
        words.update(text.split(" "))
    normalize, split = tokenizer.normalizer.normalize_str, tokenizer.pre_tokenizer.pre_tokenize_str
    pieces: Counter[str] = Counter()
    for word, count in words.items():
        for piece, _ in split(normalize(word)):
            pieces[piece] += count
    if not pieces:
        raise InputError("The input holds no visible text to train a vocabulary on.")
    return pieces


def _count_characters(pieces: Counter[str]) -> Counter[str]:
    characters: Counter[str] = Counter()
    for piece, count in pieces.items():
        for character in piece:
            characters[character] += count
    return characters


def _by_frequency(counts: Counter[str]) -> list[str]:
    return sorted(counts, key=lambda entry: (-counts[entry], entry))


def _round_up(size: float) -> int:
    return max(1, math.ceil(size / 64)) * 64


def _size_with_room(size: int, alphabet_size: int) -> int:
    """Raised where the alphabet would leave too little of it for merges."""
    return min(LARGEST_DEFAULT_SIZE, max(size, _round_up(alphabet_size + max(256, size // 2))))


def _train_bpe(
    pieces: Counter[str], *, size: int, reserved: list[str], alphabet: list[str], **options: Any
) -> dict[str, Any]:
    def repeated_pieces() -> Iterator[str]:  # the trainer takes text, not counts
        for piece, count in pieces.items():
            for done in range(0, count, 10_000):
                yield f"{piece} " * min(10_000, count - done)

    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    trainer = trainers.BpeTrainer(
        vocab_size=size,
        special_tokens=reserved,
        initial_alphabet=alphabet,
        limit_alphabet=len(alphabet),
        show_progress=False,
        **options,
    )
    tokenizer.train_from_iterator(repeated_pieces(), trainer)
    model: dict[str, Any] = json.loads(tokenizer.to_str())["model"]
    return model
