"""A tag for each word: entities, or plain tags such as parts of speech."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, filterfalse, islice
from typing import ClassVar, NamedTuple

import pyarrow as pa

from heedful.preprocessing.cleaning.labels import (
    in_order,
    listed,
    marks_entities,
    role_and_type,
    stray_tags,
    unknown_label,
)
from heedful.preprocessing.cleaning.spans import align
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.account import Account, FileLayout
from heedful.preprocessing.readers.files import place
from heedful.preprocessing.readers.spans import read_spanned
from heedful.preprocessing.readers.tagged import TaggedSentence, read_tagged
from heedful.preprocessing.stages.base import later_setting
from heedful.preprocessing.stages.labelled import Encoded, Info, LabelledStage
from heedful.preprocessing.storage.draft import Draft
from heedful.preprocessing.storage.split import named_field
from heedful.preprocessing.tokenization.vocabulary import Vocabulary
from heedful.preprocessing.tokenization.windows import word_windows

log = logging.getLogger(__name__)

WORD_COLUMNS = ("word_column", "tag_column", "sentence_column")
SPAN_COLUMNS = ("text", "spans")

_SENTENCES_TO_JUDGE = 50
_ENDLESS_WORDS = 1_000


class Tagged(NamedTuple):
    words: list[str]
    tags: list[str]
    file: str = ""
    line: int = 0


@dataclass(kw_only=True)
class TaggingStage(LabelledStage):
    task: ClassVar[str] = "tagging"
    columns: ClassVar[tuple[str, ...]] = (*WORD_COLUMNS, *SPAN_COLUMNS)
    record_type: ClassVar[type] = Tagged
    valid_schema: ClassVar[pa.Schema] = pa.schema(
        [(name, pa.list_(pa.string())) for name in ("words", "tags")]
    )

    word_column: str | None = None
    tag_column: str | None = None
    sentence_column: str | None = later_setting(None)
    text: str | None = later_setting(None)
    spans: str | None = later_setting(None)

    def check_inputs(self) -> None:
        super().check_inputs()
        given = {name for name in self.columns if getattr(self, name) is not None}
        if given & set(SPAN_COLUMNS) and (given != set(SPAN_COLUMNS) or self.text == self.spans):
            raise InputError(
                "For spans of characters, give text= and spans=, each with a column of its own, "
                "and no word_column=, tag_column= or sentence_column=."
            )

    def to_train_on(self, draft: Draft) -> Iterator[Tagged]:
        places: dict[str, str] = {}  # where each tag first stands
        sentences = self._read(self.input or "", draft)
        head = list(islice(sentences, _SENTENCES_TO_JUDGE))
        if head and not any(word for sentence in head for word in sentence.words):
            raise InputError(
                f"{head[0].file} has tags and no words. Found {draft.kinds[0].found}. Name the "
                "column of the words with word_column=."
            )
        if head and self.tag_column is None and self.spans is None:
            _check_columns(head, draft.kinds[0])
        if len(head) == 1 and len(head[0].words) > _ENDLESS_WORDS and self.spans is None:
            raise InputError(
                f"{self.input} is one sentence of {len(head[0].words):,} words. Found "
                f"{draft.kinds[0].found}. Part sentences by blank lines, or with sentence_column=."
            )
        for words, tags, file, lines, _ in chain(head, sentences):
            for tag, line in zip(tags, lines, strict=True):
                if tag not in places:
                    places[tag] = place(file, line)
            yield Tagged(words, tags)
        labels = in_order(places)
        if len(labels) == 1:
            raise InputError(
                f"Every word of {self.input} has the tag {labels[0]!r}. A tagger needs at least "
                f"two tags: check {'spans' if self.spans else 'tag_column'}=."
            )
        has_entities, strays = marks_entities(labels), stray_tags(labels)
        if strays and ("O" in labels or 2 * len(strays) < len(labels)):
            log.warning(
                f"{places[strays[0]]}: the tag {strays[0]!r} is not O and has no mark such as B- "
                "or I-, so all tags are read as plain ones, and no entities are scored."
            )
        elif "O" in labels and not has_entities:
            log.warning(
                f"No tag of {self.input} opens an entity, as B-LOC does, so none is scored."
            )
        draft.info |= {"labels": labels}
        draft.notes.append(f"{'Entity' if has_entities else 'Plain'} tags: {listed(labels)}")

    def to_score(self, pattern: str, info: Info, account: Account) -> Iterator[Tagged]:
        is_scorable = _scorable(info["labels"])
        for words, tags, file, lines, _ in self._read(pattern, account):
            for tag, line in zip(tags, lines, strict=True):
                if not is_scorable(tag):
                    raise unknown_label(place(file, line), tag, info["labels"])
            yield Tagged(words, tags, file, lines[0] if lines else 0)

    def check_labels(self, theirs: Info, ours: Info, where: str) -> None:
        for tag in filterfalse(_scorable(ours["labels"]), theirs["labels"]):
            raise unknown_label(where, tag, ours["labels"])

    def texts(self, record: Tagged) -> list[str]:
        return [" ".join(record.words)]

    def target_fields(self, info: Info) -> list[pa.Field]:
        """A word's tag stands at its first piece."""
        integers = pa.list_(pa.int32())
        return [pa.field("tag_positions", integers), named_field("tags", integers, info["labels"])]

    def encode(self, vocabulary: Vocabulary, info: Info, records: list[Tagged]) -> Encoded:
        numbers, encoded = {tag: number for number, tag in enumerate(info["labels"])}, Encoded()
        for record in records:
            tags = map(numbers.__getitem__, record.tags)
            windows = word_windows(vocabulary, record.words, self.max_length)
            for ids, positions in windows:
                encoded.add(ids, positions, list(islice(tags, len(positions))))
            encoded.changed["sentences_in_several_windows"] += len(windows) > 1
        return encoded

    def _read(self, pattern: str, account: Account) -> Iterator[TaggedSentence]:
        if self.text is not None and self.spans is not None:
            return self._read_spans(pattern, self.text, self.spans, account)
        return read_tagged(
            pattern,
            word_column=self.word_column,
            tag_column=self.tag_column,
            sentence_column=self.sentence_column,
            format=self.format,
            header=self.header,
            encoding=self.encoding,
            account=account,
        )

    def _read_spans(
        self, pattern: str, text: str, spans: str, account: Account
    ) -> Iterator[TaggedSentence]:
        shown: set[str] = set()
        for written, marked, file, line in read_spanned(
            pattern,
            text=text,
            spans=spans,
            format=self.format,
            header=self.header,
            encoding=self.encoding,
            account=account,
        ):
            words, tags, changed = align(written, marked)
            for kind, (start, end, _) in changed:
                account.changed[kind] += 1
                if kind not in shown:
                    shown.add(kind)
                    log.warning(
                        f"{place(file, line)}: {written[start:end][:40]!r}, from {start:,} to "
                        f"{end:,}, is the first of the {kind.replace('_', ' ')}."
                    )
            if words:
                yield TaggedSentence(words, tags, file, [line] * len(words), {})
            else:
                account.drop("blank", file, line, text=written)


def _check_columns(sentences: list[TaggedSentence], layout: FileLayout) -> None:
    """Refuse tags that are evidently words."""
    words = {word for sentence in sentences for word in sentence.words}
    tags = [tag for sentence in sentences for tag in sentence.tags]
    distinct = set(tags)
    if marks_entities(distinct):
        return
    is_swapped = len(distinct) > len(words) > 1 and marks_entities(words)
    if is_swapped or len(distinct) >= max(20, 0.9 * len(words), 0.2 * len(tags)):
        word, tag = (layout.columns[setting] for setting in ("word_column", "tag_column"))
        raise InputError(
            f"{layout.file} starts with {len(distinct):,} different tags for {len(words):,} "
            f"different words, so these are hardly its tags. Found {layout.found}. Name the "
            f"columns, as in word_column={tag} tag_column={word}."
        )


def _scorable(labels: list[str]) -> Callable[[str], bool]:
    """Entities of a known type can be scored in any scheme: B-LOC by a model that knows I-LOC."""
    known = set(labels)
    if not marks_entities(labels):
        return known.__contains__
    types = {parts[1] for parts in map(role_and_type, labels) if parts}
    return lambda tag: tag in known or tag == "O" or (role_and_type(tag) or (0, None))[1] in types
