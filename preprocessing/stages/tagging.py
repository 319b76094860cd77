"""A tag for each word: entities, or plain tags such as parts of speech."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import ClassVar, NamedTuple

import pyarrow as pa

from heedful.preprocessing.cleaning.labels import (
    in_order,
    is_entity_tag,
    listed,
    marks_entities,
    unknown_label,
)
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.files import place
from heedful.preprocessing.readers.tagged import TaggedSentence, read_tagged
from heedful.preprocessing.stages.labelled import Encoded, Info, LabelledStage
from heedful.preprocessing.storage.draft import Draft
from heedful.preprocessing.storage.split import named_field
from heedful.preprocessing.tokenization.vocabulary import Vocabulary
from heedful.preprocessing.tokenization.windows import word_windows

log = logging.getLogger(__name__)


class Tagged(NamedTuple):
    words: list[str]
    tags: list[str]


@dataclass(kw_only=True)
class TaggingStage(LabelledStage):
    task: ClassVar[str] = "tagging"
    columns: ClassVar[tuple[str, ...]] = ("word_column", "tag_column")
    record_type: ClassVar[type] = Tagged
    valid_schema: ClassVar[pa.Schema] = pa.schema(
        [(name, pa.list_(pa.string())) for name in Tagged._fields]
    )

    word_column: str | None = None
    tag_column: str | None = None

    def to_train_on(self, draft: Draft) -> Iterator[Tagged]:
        places: dict[str, str] = {}  # where each tag first stands
        for words, tags, file, lines in self._read(self.input or ""):
            for tag, line in zip(tags, lines, strict=True):
                if tag not in places:
                    places[tag] = place(file, line)
            yield Tagged(words, tags)
        labels = in_order(places)
        if len(labels) == 1:
            raise InputError(
                f"Every word of {self.input} has the tag {labels[0]!r}. A tagger needs at least "
                "two tags: check tag_column=."
            )
        plain = [tag for tag in labels if tag != "O" and not is_entity_tag(tag)]
        if plain and 2 * len(plain) < len(labels):
            log.warning(
                f"{places[plain[0]]}: the tag {plain[0]!r} is not O and has no prefix such as B- "
                "or I-, so all tags are read as plain ones, and no entities are scored."
            )
        draft.info = {"labels": labels}
        draft.notes.append(f"{'Plain' if plain else 'Entity'} tags: {listed(labels)}")

    def to_score(self, pattern: str, info: Info) -> Iterator[Tagged]:
        known = _scorable(info["labels"])
        for words, tags, file, lines in self._read(pattern):
            for tag, line in zip(tags, lines, strict=True):
                if tag not in known:
                    raise unknown_label(place(file, line), tag, info["labels"])
            yield Tagged(words, tags)

    def check_labels(self, theirs: Info, ours: Info, where: str) -> None:
        if unknown := set(theirs["labels"]) - _scorable(ours["labels"]):
            raise unknown_label(where, min(unknown), ours["labels"])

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

    def _read(self, pattern: str) -> Iterator[TaggedSentence]:
        return read_tagged(
            pattern,
            word_column=self.word_column,
            tag_column=self.tag_column,
            format=self.format,
            header=self.header,
            encoding=self.encoding,
        )


def _scorable(labels: list[str]) -> set[str]:
    """Entities of a known type can be scored in any scheme: B-LOC by a model that knows I-LOC."""
    if not marks_entities(labels):
        return set(labels)
    types = {tag[1:] for tag in labels if tag != "O"}
    tags = (role + type_ for role in "BIESLU" for type_ in types)
    return {"O", *filter(is_entity_tag, tags)}
