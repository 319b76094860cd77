"""Sentence pairs for the translators: `<start> ... <end>` on both sides."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import ClassVar

import numpy as np

from heedful.preprocessing.cleaning.selection import (
    among,
    choose_groups,
    linked_groups,
    repeats,
    text_key,
    validation_count,
)
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.instances.pairs import (
    SIDES,
    TAGS,
    TRAIN_SCHEMA,
    VALID_SCHEMA,
    PairWriter,
)
from heedful.preprocessing.limits import MAX_SENTENCE_CHARACTERS
from heedful.preprocessing.readers.account import FileLayout
from heedful.preprocessing.readers.files import place
from heedful.preprocessing.readers.formats import TABLE_FORMATS, detect_format
from heedful.preprocessing.readers.languages import UNDETERMINED, languages_in
from heedful.preprocessing.readers.lines import WHOLE
from heedful.preprocessing.readers.memories import LEFT_OUT_REASONS
from heedful.preprocessing.readers.pair_columns import OF_A_MODEL
from heedful.preprocessing.readers.pairs import Pair, PairReader, add_pair_layout, files_of_pairs
from heedful.preprocessing.readers.segments import read_segments
from heedful.preprocessing.stages.base import later_setting
from heedful.preprocessing.stages.filtering import filter_pairs
from heedful.preprocessing.stages.long_units import write_in_sentences
from heedful.preprocessing.stages.reading import Keyed, ShardReader
from heedful.preprocessing.stages.sampling import copied
from heedful.preprocessing.stages.sharded import ShardedStage
from heedful.preprocessing.storage.assembly import assemble_split
from heedful.preprocessing.storage.corpus import VALID, Corpus, assemble_dropped
from heedful.preprocessing.storage.draft import Draft
from heedful.preprocessing.storage.prepared import PreparedFolder
from heedful.preprocessing.storage.shards import Shard
from heedful.preprocessing.storage.split import Split
from heedful.preprocessing.tokenization.shared import SharedVocabulary
from heedful.preprocessing.tokenization.training import train_subwords, train_words
from heedful.preprocessing.tokenization.vocabulary import Vocabulary
from heedful.preprocessing.utils.arrays import Array, scramble, spread

log = logging.getLogger(__name__)

_TRAINERS = {"subword": train_subwords, "word": train_words}
_BLANK = text_key("")
# A pair that its file marks has its reason's key for a target. No text has one: it lacks the NUL.
_LEFT_OUT = {reason: text_key(f"\0{reason}") for reason in LEFT_OUT_REASONS}
_MOSES = re.compile(r" &(apos|quot);|&apos; | @-@ |\w@@ ")
_PAIRS_TO_JUDGE = 200


@dataclass(kw_only=True)
class TranslationStage(ShardedStage):
    task: ClassVar[str] = "translation"
    file_settings: ClassVar[tuple[str, ...]] = (
        "source",
        "target",
        "input",
        "valid_source",
        "valid_target",
        "valid_input",
        "exclude",
    )
    columns: ClassVar[tuple[str, ...]] = ("source_column", "target_column")
    sides: ClassVar[tuple[str, ...]] = SIDES
    key_of: ClassVar[Callable[[str], int]] = text_key
    lowercase_by_default: ClassVar[bool] = False
    shortest_max_length: ClassVar[int] = TAGS + 1

    source: str | None = None
    target: str | None = None
    valid_source: str | None = None
    valid_target: str | None = None
    source_column: str | None = None
    target_column: str | None = None
    exclude: str | None = None  # a test set, whose sentences are kept out of training
    max_length: int = 256
    max_ratio: float | None = 3.0
    drop_copies: bool = True
    filter: bool = later_setting(True)  # a stored folder stays as it is; a filtered one is revised
    joint_vocabulary: bool = True
    level: str = "subword"

    def check(self) -> None:
        super().check()
        self.check_choice("level", _TRAINERS)
        self.check_range("max_ratio", 1, 10**6)
        if self.given_vocabularies and self.given_vocabularies[0].languages is None:
            self.given_vocabularies[0].checkpoint = None  # no translator can start from a BERT

    def check_inputs(self) -> None:
        for prefix in ("", "valid_"):
            names = ("source", "target", "input")
            given = [name for name in names if getattr(self, prefix + name) is not None]
            if given not in (["source", "target"], ["input"]) and (given or not prefix):
                raise InputError(
                    f"Give either {prefix}source=FILE and {prefix}target=FILE, or one table as "
                    f"{prefix}input=FILE."
                )

    @property
    def has_validation_file(self) -> bool:
        return self.valid_input is not None or self.valid_source is not None

    def build(self, draft: Draft) -> None:
        corpus, given = self._read(draft, "train", self.source, self.target, self.input), None
        found = languages_in(draft.info)
        if found and self._direction and not {*self._direction} - {UNDETERMINED} <= {*found}:
            log.warning(
                f"{corpus.name} is {' to '.join(found)}, and vocabulary={self.vocabulary} is for "
                f"{' to '.join(self._direction)}."
            )
        self._clean(draft, corpus)
        filtered = filter_pairs(draft, corpus, self.seed) if self.filter else []
        if self.has_validation_file:
            given = self._read_validation(draft, corpus)
        else:
            self._split_off(draft, corpus)
        vocabularies = self._vocabularies(draft, corpus)
        self.joint_vocabulary = vocabularies[0] is vocabularies[1]
        draft.set_vocabulary(*vocabularies)

        source, target = (SharedVocabulary(each, draft.scratch) for each in vocabularies)
        shared = source, source if self.joint_vocabulary else target
        write = PairWriter(shared=shared, max_length=self.max_length, max_ratio=self.max_ratio)
        encoded = self._encode(draft, "train", corpus, write)
        if given is not None:
            encoded += self._encode(draft, "valid", given, replace(write, is_given_validation=True))
        assemble_dropped(draft, filtered + encoded)
        for name, schema in ("train", TRAIN_SCHEMA), ("valid", VALID_SCHEMA):
            draft.splits[name] = assemble_split(draft.shards, encoded, schema, draft.path / name)
            draft.rows_kept += len(draft.splits[name])
        if self.source_column is self.target_column is None:
            draft.info["layout"]["inferred"] = True  # so `evaluate` does not insist on these names
            self.source_column, self.target_column = map(draft.kinds[0].columns.get, self.columns)

    def excluded_texts(self, file: Path) -> Iterator[str]:
        """The test set is a table like the input, or lines of one language, or of both."""
        found = detect_format(file, None, self.encoding) or self.format
        if found in TABLE_FORMATS and found != "tsv":
            for pair in replace(self._reader, format=found).open([file], [WHOLE], ())[1]:
                yield from pair[:2]
        else:
            for _, line in read_segments(file, None, self.encoding)[1]:
                yield from (line, *line.split("\t"))

    @classmethod
    def stored_texts(cls, folder: PreparedFolder, split: Split, rows: Array) -> list[list[str]]:
        source, target = (split.ragged(side, rows) for side in SIDES)
        return [folder.vocabulary.spell(*source), folder.target_vocabulary.spell(*target)]

    @property
    def _direction(self) -> list[str]:
        """That of the model or the folder that gives the vocabulary, if it is known."""
        return next((each.languages or [] for each in self.given_vocabularies), [])

    @property
    def _reader(self) -> PairReader:
        return PairReader(
            source_column=self.source_column,
            target_column=self.target_column,
            format=self.format,
            header=self.header,
            encoding=self.encoding,
        )

    def _read(
        self, draft: Draft, name: str, source: str | None, target: str | None, table: str | None
    ) -> Corpus:
        earlier = draft.kinds
        if self._direction:
            earlier.append(FileLayout(file="", format=OF_A_MODEL, languages=self._direction))
        reader = ShardReader(reader=self._reader, keying=_keyed, earlier=earlier if table else None)
        read = reader.run(draft.shards, name, files_of_pairs(source, target, table))
        for layout in read.layouts:
            add_pair_layout(draft, layout)
        corpus = self.corpus_of(draft, source or table or "", read)
        for reason, key in _LEFT_OUT.items() if table else ():
            corpus.drop(reason, _keys(corpus, 1) == np.uint64(key))
        if name == "valid" and not corpus.in_train.all():
            draft.revise("drafts go")
        return corpus

    def _clean(self, draft: Draft, corpus: Corpus) -> None:
        """Drop what can be judged before encoding."""
        corpus.drop("blank", corpus.by_keys(lambda one, other: (one == _BLANK) | (other == _BLANK)))
        if self.drop_copies:
            corpus.drop("copy_of_source", corpus.by_keys(np.equal))
        corpus.drop("duplicate", repeats(corpus.by_keys(lambda one, other: scramble(one) ^ other)))
        if not corpus.in_train.any():
            raise self.nothing_left(draft)
        if self.exclude is not None:
            self.drop_excluded(draft, corpus, self.exclude)

    def _read_validation(self, draft: Draft, corpus: Corpus) -> Corpus:
        valid = self._read(draft, "valid", self.valid_source, self.valid_target, self.valid_input)
        if not valid.in_train.any():
            raise InputError(f"{valid.name} is empty.")
        valid.fates[valid.in_train] = VALID
        self.drop_validated(draft, corpus, valid)
        return valid

    def _split_off(self, draft: Draft, corpus: Corpus) -> None:
        kept = corpus.in_train
        total = int(np.count_nonzero(kept))
        count = validation_count(total, self.valid_size)
        if count >= total:
            raise InputError(f"valid_size= asks for {count:,} of {total:,} pairs. Ask for fewer.")
        for sides in [(0, 1), (0,)] if count else []:  # shared targets may tie most pairs together
            groups = linked_groups(_keys(corpus, side)[kept] for side in sides)
            in_valid = choose_groups(groups, _keys(corpus, 0)[kept], count, self.seed)
            if np.count_nonzero(in_valid) >= count / 2:
                break
        if count and in_valid.any():
            rows = self._with_near_copies(draft, corpus, groups, np.flatnonzero(in_valid))
            corpus.fates[spread(rows, kept)] = VALID
        else:
            self.warn_of_no_split()

    def _with_near_copies(self, draft: Draft, corpus: Corpus, groups: Array, drawn: Array) -> Array:
        """As many pairs or nearly, from the drawn ones and those that would give them away."""
        held = copied(draft.shards, "held", corpus.slices(spread(drawn, corpus.in_train)))
        leaks, texts = self.find_leaks(draft, "valid", corpus, held)
        rows = np.flatnonzero(among(groups, groups[np.append(drawn, leaks)]))
        _, firsts, inverse = np.unique(texts, return_index=True, return_inverse=True)
        places = np.searchsorted(rows, leaks)
        tied = linked_groups([groups[rows]], [(places, places[firsts[inverse]])])
        keys = _keys(corpus, 0)[corpus.in_train][rows]
        chosen: Array = rows[choose_groups(tied, keys, len(drawn), self.seed)]
        if len(chosen) < len(drawn) / 2 or np.array_equal(chosen, drawn):
            return drawn  # near-copies tie most pairs together, or there are none
        draft.revise("near-copies stay together")
        return chosen

    def _vocabularies(self, draft: Draft, corpus: Corpus) -> tuple[Vocabulary, Vocabulary]:
        if any(each.is_roberta for each in self.given_vocabularies):
            raise InputError(
                f"vocabulary={self.vocabulary} is of RoBERTa's kind, which a translator cannot "
                "use. Leave it out to train one."
            )
        if self.given_vocabularies:
            return self.given_vocabularies[0], self.given_vocabularies[-1]
        sample = self.sample(draft, corpus)
        train = partial(self.train_vocabulary, draft, _TRAINERS[self.level])
        if self.joint_vocabulary:
            joint = train(sample)
            return joint, joint
        return train(replace(sample, side=0)), train(replace(sample, side=1))

    def _encode(self, draft: Draft, name: str, corpus: Corpus, write: PairWriter) -> list[Shard]:
        training, (source, target) = name == "train", languages_in(draft.info) or (None, None)
        task = partial(write_in_sentences, write, (self.language or source, target))
        slices = corpus.slices(corpus.fates)
        encoded = draft.shards.run(
            f"encode-{name}", task if training else write, slices, "Encoding"
        )
        if split := sum(shard.facts.get("split", 0) for shard in encoded):
            draft.changed["long_pairs_split_into_sentences"] = split
            draft.rows_kept -= sum(shard.facts["gained"] for shard in encoded)
            draft.revise("long pairs are split")
        draft.changed["validation_pairs_cut"] += sum(shard.facts["cut"] for shard in encoded)
        prefix = "" if training else "valid_"
        for side, option in enumerate(SIDES):
            characters = Counter[str]()
            for shard in encoded:
                characters.update(shard.facts["characters"][side])
                draft.add_token_counts(shard.array(f"{option}_counts"), target=side == 1)
            file = getattr(self, prefix + option)
            file = file or f"the {option} side of {getattr(self, prefix + 'input')}"
            draft.count_unknown(file, characters, training=training, target=side == 1)
        return encoded


def _keys(corpus: Corpus, side: int) -> Array:
    return corpus.by_keys(lambda *keys: keys[side])


def _keyed(pairs: Iterable[Pair], file: str) -> Keyed:
    pairs = iter(pairs)
    head = list(islice(pairs, _PAIRS_TO_JUDGE))
    if 20 * sum(bool(_MOSES.search(f"{each.source} {each.target}")) for each in head) > len(head):
        log.warning(
            f"The pairs of {file} are tokenised and escaped, as &apos;, @-@ or @@ show. "
            "A model will write them, and will not know raw text. Detokenise both sides first."
        )
    for source, target, path, line, left_out in chain(head, pairs):
        if len(source) > MAX_SENTENCE_CHARACTERS or len(target) > MAX_SENTENCE_CHARACTERS:
            raise InputError(
                f"{place(path, line)}: a side of this pair is longer than the limit of "
                f"{MAX_SENTENCE_CHARACTERS:,} characters. Give one sentence a line."
            )
        keys = text_key(source), _LEFT_OUT[left_out] if left_out else text_key(target)
        yield (source, target, file, line), len(source) + len(target), keys
