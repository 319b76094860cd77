"""What all stages share: the common settings, their checks, and a few common steps."""

import logging
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar

import numpy as np

from heedful.preprocessing.cleaning.selection import sample
from heedful.preprocessing.engines.base import Engine
from heedful.preprocessing.engines.local import LocalEngine, available_cores
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.limits import MAX_LENGTH, MAX_VOCABULARY
from heedful.preprocessing.readers.formats import check_format
from heedful.preprocessing.readers.languages import language_code
from heedful.preprocessing.stages.reading import text_bytes
from heedful.preprocessing.stages.sampling import Sample, train_in_worker, write_sample
from heedful.preprocessing.storage.corpus import Corpus
from heedful.preprocessing.storage.draft import Draft
from heedful.preprocessing.storage.spool import Record
from heedful.preprocessing.tokenization.extending import extended, read_words
from heedful.preprocessing.tokenization.importing import import_vocabularies
from heedful.preprocessing.tokenization.template import BERT_SPECIALS
from heedful.preprocessing.tokenization.training import SAMPLE_CHARACTERS, train_wordpiece
from heedful.preprocessing.tokenization.vocabulary import Vocabulary
from heedful.preprocessing.utils.arrays import Array
from heedful.preprocessing.utils.progress import status

log = logging.getLogger(__name__)

T = TypeVar("T")

_BYTES_FOR_A_WORKER = 4_000_000  # less than this is done before a process has started
_SLOWER_START = 8  # times as long
_MOST_WORKERS = 8  # unless `workers=` asks for more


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
        self.check_max_length(self.shortest_max_length)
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

    def facts_of_names(self) -> dict[str, Any]:
        """What the files' names decide, since a folder's identity knows only their content."""
        return {}

    def check_range(self, name: str, lowest: float, highest: float) -> None:
        value = getattr(self, name)
        if value is not None and not lowest <= value <= highest:
            raise InputError(f"{name}={value} must be between {lowest:,} and {highest:,}.")

    def check_max_length(self, shortest: int) -> None:
        if self.max_length or type(self).max_length:  # a default of 0 follows the data
            self.check_range("max_length", shortest, MAX_LENGTH)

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

    @abstractmethod
    def sides_of(self, records: list[Record]) -> Sequence[Sequence[str]]:
        """Their texts to train a vocabulary on, for each side that may get its own."""

    def sample(self, draft: Draft, corpus: Corpus) -> Sample:
        share = min(1, SAMPLE_CHARACTERS / max(1, corpus.characters))
        slices = corpus.slices(sample(corpus.in_train, share, self.seed))
        write = partial(write_sample, self.for_workers().sides_of, self.vocab_size is None)
        done = draft.shards.run("sample", write, slices, "Sampling")
        words = round(sum(shard.facts["words"] for shard in done) / share)
        return Sample([shard.folder / "sample" for shard in done], words)

    def train_vocabulary(
        self, draft: Draft, trainer: Callable[..., Vocabulary], texts: Sample
    ) -> Vocabulary:
        train = partial(
            trainer,
            size=self.vocab_size,
            words=texts.words,
            lowercase=self.lowercase_by_default if self.lowercase is None else self.lowercase,
            strip_accents=bool(self.strip_accents),
        )
        with status("Training the vocabulary"):
            trained = train_in_worker(draft.shards, train, texts)
        return self._with_new_words(trained)

    def bert_vocabulary(self, draft: Draft, corpus: Corpus) -> Vocabulary:
        """The given vocabulary, or WordPiece trained on the corpus."""
        if not self.given_vocabularies:
            return self.train_vocabulary(draft, train_wordpiece, self.sample(draft, corpus))
        if not self.given_vocabularies[0].is_bert:
            raise InputError(
                f"vocabulary={self.vocabulary} is for translation. task={self.task} needs a BERT "
                "vocabulary, with [CLS], [SEP] and [MASK]."
            )
        self.check_max_length(self.given_vocabularies[0].template.shortest_pair)
        return self.given_vocabularies[0]

    def engine(self, files: Sequence[Path]) -> Engine:
        """Where the draft's shards are written, given all files that will be read."""
        useful = self.passes * sum(map(text_bytes, files)) // _BYTES_FOR_A_WORKER
        if "torch" in sys.modules:  # a worker imports the caller's script, and so perhaps that too
            useful //= _SLOWER_START
        workers = self.workers or min(available_cores(), useful, _MOST_WORKERS)
        return LocalEngine(workers) if workers > 1 else Engine()

    @property
    def passes(self) -> int:
        """The work, in encodings of the whole text."""
        return 1

    def for_workers(self) -> Self:
        """The settings alone. This one may hold a vocabulary, which would go with each task."""
        return replace(self)

    def drop_overlap(self, kept: Array, in_valid: Array, drop: Callable[[Array], None]) -> None:
        """Drop the kept training rows that the validation data holds too, unless that is all."""
        overlap = kept & in_valid
        if np.array_equal(overlap, kept):
            log.warning(
                "All training text is also in the validation data, or nearly all. It is kept, and "
                "validation scores will say nothing about unseen text."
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
