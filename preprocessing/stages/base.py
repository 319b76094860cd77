"""What all stages share: the common settings, their checks, and a few common steps."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import ClassVar, TypeVar

import numpy as np

from heedful.preprocessing.engines.base import Engine
from heedful.preprocessing.engines.local import ended_early
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.limits import MAX_LENGTH, MAX_VOCABULARY
from heedful.preprocessing.readers.formats import check_format
from heedful.preprocessing.readers.languages import language_code
from heedful.preprocessing.storage.draft import Draft
from heedful.preprocessing.tokenization.extending import extended, read_words
from heedful.preprocessing.tokenization.importing import import_vocabularies
from heedful.preprocessing.tokenization.template import BERT_SPECIALS
from heedful.preprocessing.tokenization.training import train_wordpiece
from heedful.preprocessing.tokenization.vocabulary import Vocabulary
from heedful.preprocessing.utils.arrays import Array
from heedful.preprocessing.utils.parallel import available_cores, ordered_map
from heedful.preprocessing.utils.progress import status

log = logging.getLogger(__name__)

T = TypeVar("T")
R = TypeVar("R")

_CHARACTERS_FOR_A_WORKER = 4_000_000  # less than this is done before a process has started


def later_setting(default: T) -> T:
    """A field whose default does what heedful did before it existed.

    At that default it is no part of a folder's identity, so stored folders and runs still match.
    """
    return field(default=default, metadata={"later": True})


@dataclass(kw_only=True)
class Stage(ABC):
    """The settings of `heedful prepare` for one task. Each field is a command-line key.

    A field that is added later goes in through `later_setting`.
    """

    task: ClassVar[str]
    file_settings: ClassVar[tuple[str, ...]] = ("input", "valid_input")  # hashed by content
    columns: ClassVar[tuple[str, ...]] = ()  # the settings that name one; `evaluate` takes them too
    lowercase_by_default: ClassVar[bool] = True
    shortest_max_length: ClassVar[int] = BERT_SPECIALS.template.shortest_pair

    out: str | None = None
    input: str | None = None
    valid_input: str | None = None
    format: str | None = None
    header: bool | None = None
    encoding: str | None = None
    language: str | None = later_setting(None)  # of the text that is split into sentences
    vocabulary: str | None = None
    vocab_size: int | None = None
    add_tokens: str | None = later_setting(None)
    lowercase: bool | None = None
    strip_accents: bool | None = None
    max_length: int = 128
    valid_size: float | None = None  # a share below 1, a count from 1 on, 0 for no split
    workers: int | None = None
    seed: int = 0
    overwrite: bool = False

    @abstractmethod
    def build(self, draft: Draft) -> None:
        """Read the input, and give the draft its vocabulary, its splits and its row counts."""

    def resolved(self) -> "Stage":
        """Itself, unless its settings ask for the stage of another task."""
        return self

    def check(self) -> None:
        """Refuse settings that cannot work, before any file is read."""
        if not self.out:
            raise InputError("Give out=DIR, the folder to write the prepared data to.")
        self.check_inputs()
        check_format(self.format)
        if self.language is not None:
            self.language = language_code(self.language)
        self.check_range("max_length", self.shortest_max_length, MAX_LENGTH)
        self.check_range("vocab_size", 16, MAX_VOCABULARY)
        self.check_range("valid_size", 0, 10**9)
        self.check_range("workers", 1, 256)
        self.check_range("seed", 0, 2**63 - 1)
        if self.vocabulary is not None and self.vocab_size is not None:
            raise InputError("Give vocabulary= to use one or vocab_size= to train one, not both.")
        if self.valid_size is not None and self.valid_size > 1 and self.valid_size % 1:
            raise InputError(
                f"valid_size={self.valid_size} must be a share below 1 or a whole number."
            )
        if self.valid_size is not None and self.has_validation_file:
            raise InputError("Give validation files or valid_size= to split some off, not both.")

    def check_inputs(self) -> None:
        if self.input is None:
            raise InputError(f"task={self.task} needs input=FILE, a folder or a glob.")

    def check_range(self, name: str, lowest: float, highest: float) -> None:
        value = getattr(self, name)
        if value is not None and not lowest <= value <= highest:
            raise InputError(f"{name}={value} must be between {lowest:,} and {highest:,}.")

    def check_choice(self, name: str, choices: Iterable[str]) -> None:
        value = getattr(self, name)
        if value is not None and value not in choices:
            raise InputError(f"{name}={value} is unknown. Choose from: {', '.join(choices)}.")

    @property
    def has_validation_file(self) -> bool:
        return self.valid_input is not None

    @cached_property
    def given_vocabularies(self) -> list[Vocabulary]:
        """What `vocabulary=` names: none, one, or one for the source and one for the target."""
        if self.vocabulary is None:
            return []
        found = import_vocabularies(
            self.vocabulary, lowercase=self.lowercase, strip_accents=self.strip_accents
        )
        return list(map(self._with_new_words, found))

    def _with_new_words(self, vocabulary: Vocabulary) -> Vocabulary:
        if self.add_tokens is None:
            return vocabulary
        return extended(vocabulary, read_words(self.add_tokens, self.encoding))

    def train_vocabulary(
        self, trainer: Callable[..., Vocabulary], texts: Iterable[str], words: int
    ) -> Vocabulary:
        with status("Training the vocabulary"):
            trained = trainer(
                texts,
                size=self.vocab_size,
                words=words,
                lowercase=self.lowercase_by_default if self.lowercase is None else self.lowercase,
                strip_accents=bool(self.strip_accents),
            )
        return self._with_new_words(trained)

    def bert_vocabulary(self, texts: Iterable[str], words: int) -> Vocabulary:
        """The given vocabulary, or WordPiece trained on `texts` from a corpus of `words` words."""
        if not self.given_vocabularies:
            return self.train_vocabulary(train_wordpiece, texts, words)
        if not self.given_vocabularies[0].is_bert:
            raise InputError(
                f"vocabulary={self.vocabulary} is for translation. task={self.task} needs a BERT "
                "vocabulary, with [CLS], [SEP] and [MASK]."
            )
        shortest = self.given_vocabularies[0].template.shortest_pair
        self.check_range("max_length", shortest, MAX_LENGTH)
        return self.given_vocabularies[0]

    def engine(self, files: Sequence[Path]) -> Engine:
        """Where the draft's shards are written, given all files that will be read."""
        return Engine()

    def worker_count(self, characters: int) -> int:
        """`workers=`, or as many as pay off for so much text."""
        useful = max(1, characters // _CHARACTERS_FOR_A_WORKER)
        return self.workers or min(available_cores(), useful, 8)

    def in_workers(
        self, function: Callable[[T], R], items: Iterable[T], characters: int
    ) -> Iterator[R]:
        """`map`, for items that pass through this process."""
        workers = self.worker_count(characters)
        try:
            yield from ordered_map(function, items, workers)
        except BrokenProcessPool:
            raise ended_early(workers) from None

    def drop_overlap(self, kept: Array, in_valid: Array, drop: Callable[[Array], None]) -> None:
        """Drop the kept training rows that the validation data holds too, unless that is all."""
        overlap = kept & in_valid
        if np.array_equal(overlap, kept):
            log.warning(
                "All training text is also in the validation data. It is kept, and validation "
                "scores will say nothing about unseen text."
            )
        else:
            drop(overlap)

    def warn_of_no_split(self) -> None:
        if self.valid_size != 0:
            log.warning(
                "The input is too small to split validation data off, so there is none. "
                "Give valid_input=, or more data."
            )

    def nothing_left(self, draft: Draft) -> InputError:
        """The error for input that gives no training record."""
        files = getattr(self, self.file_settings[0]) or self.input
        if not draft.dropped:
            return InputError(f"{files} is empty: it holds nothing to train on.")
        reasons = ", ".join(f"{n:,} {why.replace('_', ' ')}" for why, n in draft.dropped.items())
        return InputError(f"Nothing of {files} is left to train on. Dropped: {reasons}.")
