"""A tokenizer with its special tokens, its identity and fast encoding."""

import hashlib
import json
import re
from array import array
from collections.abc import Sequence
from functools import cached_property, lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer, decoders

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.tokenization import modernbert
from heedful.preprocessing.tokenization.template import (
    BERT_SPECIALS,
    ROBERTA_SPECIALS,
    TRANSLATION_SPECIALS,
    SpecialTokens,
)
from heedful.preprocessing.utils.arrays import Array, offsets_of
from heedful.preprocessing.utils.text import with_single_spaces

TOKENIZER_FILE = "tokenizer.json"
TARGET_TOKENIZER_FILE = "target_tokenizer.json"
WORD_MARK = "▁"
UNKNOWN_MARK = "⁇"  # "<unk>" would earn BLEU for "<", "unk" and ">" in a reference
# Each with the noncharacter that stands for it in a translator's tokens.
NO_BREAK_SPACES = {"\xa0": "\ufdd1", "\u202f": "\ufdd2"}

_CACHED_WORDS = 200_000
_CACHED_WORD_LENGTH = 40  # in Chinese, what stands between spaces is a sentence, and never recurs
_ID_BYTES = 4
BYTE_TOKEN = re.compile(r"<0x([0-9A-F]{2})>")


class Vocabulary:
    """Turns text into ids and back. Special tokens that occur in text stay text."""

    format_version = 1  # the first that could hold it, which enters a folder's fingerprint
    family: str | None = None  # of the network that `vocabulary=` took it from; not stored
    checkpoint: str | None = None  # likewise: its absolute path, or its name on the Hub
    languages: list[str] | None = None  # likewise, of a translator or of pairs; empty if unknown
    positions: int | None = None  # likewise: the most tokens that it reads at once

    def __init__(
        self,
        tokenizer: Tokenizer,
        name: str = "The vocabulary",
        specials: SpecialTokens | None = None,
    ) -> None:
        tokenizer.no_padding()
        tokenizer.no_truncation()
        tokenizer.encode_special_tokens = True  # not kept in the file
        self.tokenizer = tokenizer
        self.specials = specials or _specials_of(tokenizer)
        self.is_bert = self.specials.mask is not None  # or of a relative, such as RoBERTa
        self.is_roberta = self.specials is ROBERTA_SPECIALS  # or XLM-R's
        self.is_byte_level = self.is_bert and isinstance(tokenizer.decoder, decoders.ByteLevel)
        self.marks_word_starts = self.is_roberta or self.is_byte_level  # WordPiece marks the rest
        ids: dict[str, Any] = {token: tokenizer.token_to_id(token) for token in self.specials.all}
        if missing := [token for token, id_ in ids.items() if id_ is None]:
            raise InputError(
                f"{name} lacks the special tokens {' '.join(missing)}. A vocabulary needs "
                f"{' '.join(BERT_SPECIALS.all)}, or {' '.join(ROBERTA_SPECIALS.all)}, or for "
                f"translation {' '.join(TRANSLATION_SPECIALS.all)}."
            )
        self.special_ids: list[int] = [ids[token] for token in self.specials.all]
        self.pad_id, self.unk_id, self.start_id, self.end_id = self.special_ids[:4]
        self.template = self.specials.template.with_ids(ids.__getitem__)
        self._size: int = tokenizer.get_vocab_size()
        self._word_ids = _WordCache(tokenizer)

    def save(self, path: str | Path) -> None:
        Path(path).write_text(self.to_str(), encoding="utf-8")

    def to_str(self) -> str:
        return str(self.tokenizer.to_str())

    def shares_ids_with(self, other: "Vocabulary") -> bool:
        """Whether one matrix can embed both."""
        return self is other

    def __len__(self) -> int:
        return self._size

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.tokenizer,)

    @property
    def mask_id(self) -> int:
        if not self.is_bert:
            raise InputError("This is a translation vocabulary, which has no [MASK] token.")
        return self.special_ids[4]

    @property
    def marker_ids(self) -> list[int]:
        """Of the tokens that a model's author added as special. They match a text as written."""
        added = self.tokenizer.get_added_tokens_decoder()
        markers = (id_ for id_, token in added.items() if token.special or not token.normalized)
        return sorted(set(markers) - set(self.special_ids))

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint_of(self.tokenizer.to_str())

    @property
    def lowercase(self) -> bool:
        return self.normalized("A") == "a"

    @property
    def strip_accents(self) -> bool:
        return self.normalized("é") == "e"

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """The ids of each text, with no special tokens added."""
        ids, lengths = self.encode_flat(texts)
        flat = ids.tolist()
        return [flat[start:end] for start, end in pairwise(offsets_of(lengths).tolist())]

    def encode_words(self, words: Sequence[str]) -> list[list[int]]:
        """The ids that each word has within a text."""
        return self.encode(list(map(self.after_a_space, words)) if self.spaces_words else words)

    @cached_property
    def spaces_words(self) -> bool:
        return self.is_byte_level and (self.is_roberta or modernbert.spaces_words(self.tokenizer))

    def after_a_space(self, text: str) -> str:
        """For byte-level pieces, which hold the space before a word. An added token holds none."""
        return f" {text}" if text and text[0] != " " and text not in self._added else text

    def encode_flat(self, texts: Sequence[str]) -> tuple[Array, Array]:
        """The int32 ids of all texts in one run, and the length of each text."""
        if not self._words_are_independent:
            encodings = self.tokenizer.encode_batch_fast(list(texts), add_special_tokens=False)
            rows = [np.array(encoding.ids, np.int32).tobytes() for encoding in encodings]
        else:
            look_up = self._word_ids.__getitem__
            rows = [b"".join(map(look_up, text.split(" "))) for text in texts]
        lengths = np.fromiter(map(len, rows), np.int64, len(rows)) // _ID_BYTES
        return np.frombuffer(b"".join(rows), np.int32), lengths

    def decode(self, ids: Sequence[int] | Array) -> str:
        """One line of text, without start, end and padding."""
        silent = (self.pad_id, self.start_id, self.end_id)
        unknown = UNKNOWN_MARK if self.is_bert else WORD_MARK + UNKNOWN_MARK
        tokens = [
            unknown if id_ == self.unk_id else token
            for id_, token in zip(map(int, ids), self.tokens(ids), strict=True)
            if id_ not in silent
        ]
        decoder = self.tokenizer.decoder
        text = decoder.decode(tokens) if decoder and tokens else " ".join(tokens)
        return with_single_spaces(text) if self._has_no_break_spaces else " ".join(text.split())

    @cached_property
    def _has_no_break_spaces(self) -> bool:
        return any(mark in self.normalized(f"a{x}a") for x, mark in NO_BREAK_SPACES.items())

    def spell(self, ids: Array, lengths: Array) -> list[str]:
        """Many rows as text, which is fit to compare and not to show. Much faster than `decode`."""
        ended = np.insert(ids, lengths.cumsum(), len(self))
        return b"".join(self._spellings[ended].tolist()).decode(errors="ignore").split("\n")[:-1]

    @cached_property
    def _spellings(self) -> Array:
        """Of each id, and then of a row's end."""
        is_wordpiece = isinstance(self.tokenizer.decoder, decoders.WordPiece)
        mark, spelled = "Ġ" if self.is_byte_level else WORD_MARK, []
        for token in self.tokens(range(len(self))):
            text = f" {token}".removeprefix(" ##") if is_wordpiece else token.replace(mark, " ")
            byte = BYTE_TOKEN.fullmatch(token)
            spelled.append((bytes.fromhex(byte[1]) if byte else text.encode()).replace(b"\n", b" "))
        spellings = np.array([*spelled, b"\n"], object)
        spellings[self.special_ids] = b""
        return spellings

    def tokens(self, ids: Sequence[int] | Array) -> list[str]:
        return [self.tokenizer.id_to_token(int(id_)) or "" for id_ in ids]

    def normalized(self, text: str) -> str:
        normalizer = self.tokenizer.normalizer
        return str(normalizer.normalize_str(text)).strip() if normalizer else text

    @cached_property
    def _added(self) -> set[str]:
        added = self.tokenizer.get_added_tokens_decoder().values()
        return {token.content for token in added if not token.special}

    @cached_property
    def _words_are_independent(self) -> bool:
        """Whether a text's ids are just its words' ids, as with BERT's rules and with ours."""
        description = json.loads(self.tokenizer.to_str())
        if any(not token["special"] for token in description["added_tokens"]):
            return False
        splitter = description["pre_tokenizer"] or {}
        steps = splitter.get("pretokenizers", [splitter])
        if self.is_roberta and any(step.get("prepend_scheme") == "first" for step in steps):
            return False
        return steps[0].get("type") in ("BertPreTokenizer", "WhitespaceSplit")


def _specials_of(tokenizer: Tokenizer) -> SpecialTokens:
    """The first set that it has whole, or else the first whose start it has."""
    sets = BERT_SPECIALS, TRANSLATION_SPECIALS, ROBERTA_SPECIALS
    known = {t for each in sets for t in each.all if tokenizer.token_to_id(t) is not None}
    whole = [each for each in sets if known.issuperset(each.all)]
    return (whole or [each for each in sets if each.start in known] or [TRANSLATION_SPECIALS])[0]


@lru_cache(maxsize=1)  # data and model hold the same one, and XLM-R's takes a second
def fingerprint_of(tokenizer_json: str) -> str:
    """A hash of the entries and of every option that changes the ids of a text."""
    description = json.loads(tokenizer_json)
    identity = [description.get(part) for part in ("normalizer", "pre_tokenizer", "model")]
    added = description.get("added_tokens", [])
    identity.append([(token["id"], token["content"]) for token in added])
    return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()


class _WordCache(dict[str, bytes]):
    """The ids of each word, as int32 bytes.

    Most words of a corpus have been seen before, and a look-up is far cheaper than the tokenizer's
    normalising, splitting and matching.
    """

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._encode = tokenizer.encode

    def __missing__(self, word: str) -> bytes:
        ids = array("i", self._encode(word, add_special_tokens=False).ids).tobytes()
        if len(self) >= _CACHED_WORDS:
            while len(self) > _CACHED_WORDS // 2:  # frequent words came early, and stay
                self.popitem()
        if len(word) <= _CACHED_WORD_LENGTH:
            self[word] = ids
        return ids
