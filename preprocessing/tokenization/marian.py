"""The vocabularies of a Marian model: SentencePiece splits a text, and vocab.json has the ids.

`tokenizers` only comes close to SentencePiece's splits, so the model's own files are kept and run.
"""

import hashlib
import json
import re
from base64 import b64decode, b64encode
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import accumulate, chain, pairwise
from pathlib import Path
from typing import Any

import numpy as np
from sentencepiece import SentencePieceProcessor
from tokenizers import Tokenizer, decoders, models

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.hub_models import ModelFiles
from heedful.preprocessing.readers.languages import UNDETERMINED, code_of, language_of
from heedful.preprocessing.tokenization.template import MARIAN_SOURCE, MARIAN_TARGET
from heedful.preprocessing.tokenization.vocabulary import (
    UNKNOWN_MARK,
    WORD_MARK,
    Vocabulary,
)
from heedful.preprocessing.utils.arrays import Array

MODEL_TYPE = "marian"
SPLITTER_FILES = ("source.spm", "target.spm")
SENTENCEPIECE_KEY = "sentencepiece"  # which only our file of a Marian vocabulary starts with
ID_FILES = ("vocab.json", "target_vocab.json")

_TAG = re.compile(r">>.*?<<", re.DOTALL)
_BYTE = re.compile(r"<0x([0-9A-F])[0-9A-F]>")
# OPUS-MT's text had these marks as ASCII. SentencePiece itself maps the full-width ones.
_MARKS = '" “ ” 《 》 「 」', "' ’", ", 、", ". 。", ": ∶", "- ━", "< 〈", "> 〉", "[ 【", "] 】"
_JOIN = decoders.Sequence([decoders.ByteFallback(), decoders.Fuse()])


class MarianVocabulary(Vocabulary):
    """One side's. Its `tokenizer` only looks tokens up, and cannot split a text."""

    format_version = 3

    def __init__(
        self,
        splitter: bytes,
        entries: Sequence[str],
        is_target: bool,
        added: Sequence[str] = (),
        name: str = "The vocabulary",
    ) -> None:
        """`splitter` is a .spm file. The `added` entries stay whole wherever a text has them."""
        self.splitter, self.entries = splitter, list(entries)
        self.is_target, self.added = is_target, list(added)
        specials = MARIAN_TARGET if is_target else MARIAN_SOURCE
        self._ids = {entry: id_ for id_, entry in enumerate(entries)}
        if missing := sorted(set(specials.all) - self._ids.keys()):
            raise InputError(f"{name} lacks the special tokens {' '.join(missing)}.")
        super().__init__(Tokenizer(models.WordLevel(self._ids, specials.unk)), name, specials)
        del self._ids[specials.pad], self._ids[specials.end]  # no text may produce them
        self.processor = SentencePieceProcessor()
        try:
            self.processor.LoadFromSerializedProto(splitter)
        except (RuntimeError, ValueError) as error:
            raise InputError(
                f"The {SPLITTER_FILES[is_target]} of {name} is not a SentencePiece model. "
                "Restore it."
            ) from error
        longest_first = sorted(self.added, key=len, reverse=True)
        self._around_added = re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})")

    @classmethod
    def from_str(cls, text: str, name: str) -> "MarianVocabulary":
        stored = json.loads(text)
        splitter = b64decode(stored[SENTENCEPIECE_KEY])
        return cls(splitter, stored["entries"], stored["is_target"], stored["added"], name)

    def to_str(self) -> str:
        stored = {
            SENTENCEPIECE_KEY: b64encode(self.splitter).decode(),
            "entries": self.entries,
            "is_target": self.is_target,
            "added": self.added,
        }
        return json.dumps(stored, ensure_ascii=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.splitter, self.entries, self.is_target, self.added)

    @cached_property
    def fingerprint(self) -> str:
        return hashlib.sha256(self.to_str().encode()).hexdigest()

    @cached_property
    def language_tags(self) -> list[str]:
        """Such as >>fr<<, which at the start of a source choose the target's language."""
        return [entry for entry in self.entries if _TAG.fullmatch(entry)]

    @cached_property
    def as_ascii(self) -> dict[int, str]:
        """For `str.translate`: the marks that no entry has."""
        known = set("".join(self.entries))
        found = ((x, marks[0]) for marks in _MARKS for x in marks.split()[1:] if x not in known)
        return {ord(mark): plain for mark, plain in found}

    def shares_ids_with(self, other: Vocabulary) -> bool:
        return isinstance(other, MarianVocabulary) and self.entries == other.entries

    def encode_flat(self, texts: Sequence[str]) -> tuple[Array, Array]:
        rows = [self._split(text) for text in texts]
        look_up, unknown = self._ids.get, self.unk_id
        ids = np.array([look_up(piece, unknown) for piece in chain(*rows)], np.int32)
        return ids, np.fromiter(map(len, rows), np.int64, len(rows))

    def decode(self, ids: Sequence[int] | Array) -> str:
        apart = {self.specials.unk: UNKNOWN_MARK} | {token: token for token in self.added}
        tokens = [
            f" {apart[token]} " if token in apart else token
            for token in self.tokens(ids)
            if token not in (self.specials.pad, self.specials.end)
        ]
        return " ".join(_JOIN.decode(tokens).replace(WORD_MARK, " ").split())

    def spans(self, text: str) -> list[tuple[int, int]]:
        """The characters that each token stands for, with the space before it."""
        spans: list[tuple[int, int]] = []
        start = 0
        for run, is_token in self._runs(text):
            places = [0, len(run)]
            if not is_token:
                origins = self.processor.Normalize(run, with_offsets=True)[1] or [0]
                ends = accumulate(map(_width, self.processor.EncodeAsPieces(run)), initial=0)
                places = [origins[min(end, len(origins) - 1)] for end in ends]
            spans += pairwise(start + place for place in places)
            start += len(run)
        return spans

    def _split(self, text: str) -> list[str]:
        pieces: list[str] = []
        for run, is_token in self._runs(text):
            pieces += [run] if is_token else self.processor.EncodeAsPieces(run)
        return pieces

    def _runs(self, text: str) -> Iterator[tuple[str, bool]]:
        """The whole text in parts, and whether each is a token as it stands."""
        for number, run in enumerate(self._around_added.split(text)):
            if number % 2 == 0 and (tag := language_tag(run)):
                yield tag, True
                run = run[len(tag) :]
            yield run.translate(self.as_ascii), number % 2 == 1

    def normalized(self, text: str) -> str:
        return str(self.processor.Normalize(text)).strip(WORD_MARK)


def language_tag(text: str) -> str:
    """The one that the text starts with, known or not, or an empty string."""
    return tag[0] if (tag := _TAG.match(text)) else ""


def marian_vocabularies(
    files: ModelFiles, rules: Mapping[str, Any], added: Mapping[str, int]
) -> list[MarianVocabulary]:
    """Of source and target. `rules` is a tokenizer_config.json, `added` an added_tokens.json."""
    separate = bool(rules.get("separate_vocabs"))
    try:
        listed = rules.get("added_tokens_decoder", {}).items()
        added = {**added, **{token["content"]: int(id_) for id_, token in listed}}
        added = {token: added[token] for token in sorted(added.keys() - {*MARIAN_SOURCE.all})}
        source = _entries(files.first(ID_FILES[0]), added)
        target = _entries(files.first(ID_FILES[1]), {}) if separate else source
        splitters = [files.first(name).read_bytes() for name in SPLITTER_FILES]
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(
            f"The vocabulary of {files.name} is damaged ({error}). Restore it."
        ) from error
    return [
        MarianVocabulary(splitters[0], source, False, list(added), files.name),
        MarianVocabulary(splitters[1], target, True, [] if separate else list(added), files.name),
    ]


def marian_languages(rules: Mapping[str, Any]) -> list[str]:
    """Of source and target, by a tokenizer_config.json. Empty if it names neither."""
    names = (str(rules.get(key) or "") for key in ("source_lang", "target_lang"))
    codes = [code_of(name) or language_of(name) for name in names]
    return [code or UNDETERMINED for code in codes] if any(codes) else []


def _entries(file: Path, added: Mapping[str, int]) -> list[str]:
    """An id without an entry gets one with a space in it, which no piece can match."""
    ids = json.loads(file.read_text(encoding="utf-8-sig")) | dict(added)
    entries = {id_: entry for entry, id_ in ids.items()}
    if len(entries) < len(ids) or not all(
        type(i) is int and 0 <= i < 2 * len(ids) for i in entries
    ):
        raise ValueError(f"{file.name} does not number its entries")
    return [entries.get(id_, f"[unused {id_}]") for id_ in range(max(entries) + 1)]


def _width(piece: str) -> int:
    """In characters. Of the bytes that spell one, the first counts."""
    byte = _BYTE.fullmatch(piece)
    return int(byte[1] not in "89AB") if byte else len(piece)
