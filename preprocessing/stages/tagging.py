"""A tag for each word: entities, or plain tags such as parts of speech."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain, islice
from typing import Any, ClassVar, NamedTuple

import pyarrow as pa

from heedful.preprocessing.cleaning.labels import (
    LabelNumbers,
    in_order,
    label_key,
    listed,
    marks_entities,
    role_and_type,
    stray_tags,
)
from heedful.preprocessing.cleaning.offsets import UNITS, check_spans, converted, unit_of
from heedful.preprocessing.cleaning.spans import FOR_SPANS, NO_WORD, align, splitting_of
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.account import Account, FileLayout
from heedful.preprocessing.readers.annotations import Annotation, read_annotations
from heedful.preprocessing.readers.files import find_files, place
from heedful.preprocessing.readers.queries import QuerySource, read_sentences
from heedful.preprocessing.readers.spans import is_brat, read_brat, with_spans
from heedful.preprocessing.readers.tagged import TaggedSentence, read_tagged
from heedful.preprocessing.stages.base import later_setting
from heedful.preprocessing.stages.label_sets import FoundLabels, KnownLabels, LabelNames
from heedful.preprocessing.stages.labelled import Encoded, Info, LabelledStage
from heedful.preprocessing.storage.draft import Draft
from heedful.preprocessing.storage.split import named_field
from heedful.preprocessing.tokenization.offsets import trimmed
from heedful.preprocessing.tokenization.vocabulary import Vocabulary
from heedful.preprocessing.tokenization.windows import word_windows

log = logging.getLogger(__name__)

WORD_COLUMNS = ("word_column", "tag_column", "sentence_column")
SPAN_COLUMNS = ("text", "spans")

_SENTENCES_TO_JUDGE = 50
_ENDLESS_WORDS = 1_000
_WORDS_TO_LEARN_SPLITTING = 300_000
_SPAN = pa.struct([("start", pa.int32()), ("end", pa.int32()), ("type", pa.string())])
_AS_GIVEN = pa.schema([("text", pa.string()), ("spans", pa.list_(_SPAN))])

_Sentences = Iterator[tuple[TaggedSentence, tuple[Any, ...]]]  # each with any text and spans


class Tagged(NamedTuple):
    words: list[str]
    tags: list[str]
    file: str = ""
    line: int = 0
    text: str = ""  # only where entities are spans of it. Tags may not hold them exactly
    spans: Sequence[dict[str, Any]] = ()  # as `predict` gives entities: start, end and type


@dataclass(kw_only=True)
class TaggingStage(LabelledStage):
    task: ClassVar[str] = "tagging"
    columns: ClassVar[tuple[str, ...]] = (*WORD_COLUMNS, *SPAN_COLUMNS)
    file_settings: ClassVar[tuple[str, ...]] = (*LabelledStage.file_settings, "label_names")
    lowercase_by_default: ClassVar[bool] = False  # capitals mark names
    record_type: ClassVar[type] = Tagged
    valid_schema: ClassVar[pa.Schema] = pa.schema(
        [(name, pa.list_(pa.string())) for name in ("words", "tags")]
    )

    word_column: str | None = None
    tag_column: str | None = None
    sentence_column: str | None = later_setting(None)
    text: str | None = later_setting(None)
    spans: str | None = later_setting(None)
    offsets: str | None = later_setting(None)  # their unit; None tells it by the spans
    label_names: str | None = later_setting(None)

    def build(self, draft: Draft) -> None:
        if self._has_spans(self.valid_input or self.input or ""):
            self.valid_schema = pa.unify_schemas([self.valid_schema, _AS_GIVEN])  # type: ignore[misc]
        super().build(draft)
        draft.first_record = {name: draft.first_record[name] for name in ("words", "tags")}
        if draft.kinds[0].format == "brat":  # so that the model splits a text as this one was
            self.text, self.spans = SPAN_COLUMNS

    def check_inputs(self) -> None:
        super().check_inputs()
        self.check_choice("offsets", UNITS)
        given = {name for name in self.columns if getattr(self, name) is not None}
        if given & set(SPAN_COLUMNS) and (given != set(SPAN_COLUMNS) or self.text == self.spans):
            raise InputError(
                "For spans of characters, give text= and spans=, each with a column of its own, "
                "and no word_column=, tag_column= or sentence_column=."
            )

    def to_train_on(self, draft: Draft) -> Iterator[Tagged]:
        names, found = LabelNames(self.label_names, self.encoding), FoundLabels()
        sentences = self._read(self.input or "", draft, training=True)
        start = list(islice(sentences, _SENTENCES_TO_JUDGE))
        head = [sentence for sentence, _ in start]
        if not head:
            return
        has_words = "word_column" in draft.kinds[0].columns  # and no spans
        if not any(word for sentence in head for word in sentence.words):
            raise InputError(
                f"{head[0].file} has tags and no words. Found {draft.kinds[0].found}. Name the "
                "column of the words with word_column=."
            )
        if self.tag_column is None and has_words:
            _check_columns(head, draft.kinds[0])
        if len(head) == 1 and len(head[0].words) > _ENDLESS_WORDS and has_words:
            raise InputError(
                f"{self.input} is one sentence of {len(head[0].words):,} words. Found "
                f"{draft.kinds[0].found}. Part sentences by blank lines, or with sentence_column=."
            )
        seen: list[list[str]] = []
        room = _WORDS_TO_LEARN_SPLITTING if has_words else 0
        for (words, tags, file, lines, _), as_given in chain(start, sentences):
            if (room := room - len(words)) > 0:
                seen.append(words)
            if names.names:
                tags = [names(tag, file, line) for tag, line in zip(tags, lines, strict=True)]
            for tag, line in zip(tags, lines, strict=True):
                found.add(tag, file, line)
            yield Tagged(words, tags, file, lines[0], *as_given)
        draft.info["splitting"] = (splitting_of(seen) if has_words else FOR_SPANS)._asdict()
        labels, places = found.settle(draft, names.names, "tag_column"), found.places
        if marks_entities(labels) and not draft.info.get("numbered"):
            labels = _with_one_spelling_of_each_type(labels, found, draft)
        if len(found.counts) == 1:
            raise InputError(
                f"Every word of {self.input} has the tag {min(found.counts)!r}. A tagger needs at "
                f"least two tags: check {'tag_column' if has_words else 'spans'}=."
            )
        has_entities, strays = marks_entities(labels), stray_tags(labels)
        if strays and ("O" in labels or 2 * len(strays) < len(labels)):
            where = places.get(strays[0], self.input)
            log.warning(
                f"{where}: the tag {strays[0]!r} is not O and has no mark such as B- "
                "or I-, so all tags are read as plain ones, and no entities are scored."
            )
        elif "O" in labels and not has_entities:
            log.warning(
                f"No tag of {self.input} opens an entity, as B-LOC does, so none is scored."
            )
        draft.info["labels"] = labels
        draft.notes.append(f"{'Entity' if has_entities else 'Plain'} tags: {listed(labels)}")

    def to_score(self, pattern: str, info: Info, account: Account) -> Iterator[Tagged]:
        names, spelled = LabelNames(self.label_names, self.encoding), KnownTags(info)
        for (words, tags, file, lines, _), as_given in self._read(pattern, account, training=False):
            places = zip(tags, lines, strict=True)
            known = [spelled(names(tag, file, line), file, line) for tag, line in places]
            yield Tagged(words, known, file, lines[0] if lines else 0, *as_given)

    def check_labels(self, theirs: Info, ours: Info, where: str) -> None:
        KnownTags(ours).require(theirs["labels"], where)

    def texts(self, record: Tagged) -> list[str]:
        return [" ".join(record.words)]

    def to_exclude(self, source: QuerySource, info: Info) -> Iterator[list[str]]:
        return ([" ".join(query.texts)] for query in read_sentences(source, info["labels"]))

    def inputs_of(self, vocabulary: Vocabulary, info: Info, record: Tagged) -> list[list[int]]:
        """Its tags may be of another scheme."""
        return [window.ids for window in word_windows(vocabulary, record.words, self.max_length)]

    def target_fields(self, info: Info) -> list[pa.Field]:
        """A word's tag stands at its first piece."""
        integers = pa.list_(pa.int32())
        return [pa.field("tag_positions", integers), named_field("tags", integers, info["labels"])]

    def encode(self, vocabulary: Vocabulary, info: Info, records: list[Tagged]) -> Encoded:
        numbers, encoded = LabelNumbers.of(info), Encoded()
        for record in records:
            tags = map(numbers.__getitem__, record.tags)
            windows = list(word_windows(vocabulary, record.words, self.max_length))
            for ids, positions in windows:
                encoded.add(ids, positions, list(islice(tags, len(positions))))
            encoded.changed["sentences_in_several_windows"] += len(windows) > 1
        return encoded

    def _read(self, pattern: str, account: Account, *, training: bool) -> _Sentences:
        if self._has_spans(pattern):
            return self._read_spans(pattern, account, training)
        sentences = read_tagged(
            pattern,
            word_column=self.word_column,
            tag_column=self.tag_column,
            sentence_column=self.sentence_column,
            format=self.format,
            header=self.header,
            encoding=self.encoding,
            account=account,
        )
        return ((sentence, ()) for sentence in sentences)

    def _has_spans(self, pattern: str) -> bool:
        return self.spans is not None or self._is_brat(pattern)

    def _is_brat(self, pattern: str) -> bool:
        return self.format == "brat" or (self.format is None and is_brat(find_files(pattern)))

    def _annotations(self, pattern: str, account: Account) -> Iterator[Annotation]:
        if self._is_brat(pattern):
            return read_brat(pattern, find_files(pattern), self.encoding, account)
        rows = read_annotations(
            pattern,
            {"text": self.text or "", "spans": self.spans or ""},
            format=self.format,
            header=self.header,
            encoding=self.encoding,
            account=account,
        )
        return with_spans(rows, account)

    def _read_spans(self, pattern: str, account: Account, training: bool) -> _Sentences:
        @cache
        def unit(files: str) -> str:
            return self.offsets or unit_of(self._annotations(files, Account()))

        account.revise("spans are kept as given")
        shown, has_documents = set[str](), self._is_brat(pattern)
        for (written,), marked, file, line, _ in self._annotations(pattern, account):
            other = converted(written, marked)
            if other != marked and unit(pattern if has_documents else file) == "utf16":
                account.changed["spans_converted_from_utf16"] += len(set(other) - set(marked))
                account.revise("offsets are converted")
                marked = other
            check_spans(written, marked, file, line)
            words, tags, changed = align(written, marked, FOR_SPANS.bounds(written))
            empty = {span for kind, span in changed if kind == NO_WORD}
            exact = sorted({(*trimmed(written, *x[:2]), x.type) for x in marked if x not in empty})
            spans = [{"start": start, "end": end, "type": type_} for start, end, type_ in exact]
            for kind, (start, end, *_) in (x for x in changed if training or x[0] == NO_WORD):
                account.changed[kind] += 1
                if kind not in shown:
                    shown.add(kind)
                    log.warning(
                        f"{place(file, line)}: {written[start:end][:40]!r}, from {start:,} to "
                        f"{end:,}, is the first of the {kind.replace('_', ' ')}."
                    )
            if words:
                yield TaggedSentence(words, tags, file, [line] * len(words), {}), (written, spans)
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


def _with_one_spelling_of_each_type(tags: list[str], found: FoundLabels, draft: Draft) -> list[str]:
    """B-PER and I-per are one entity."""
    types: dict[str, str] = {}
    spelled = []
    for tag in sorted(tags, key=lambda tag: -found.counts[tag]):
        _, type_ = role_and_type(tag) or ("", "")
        usual = types.setdefault(label_key(type_), type_)
        spelled.append(usual.join(tag.rsplit(type_, 1)) if type_ else tag)
    if set(spelled) != set(tags):
        draft.revise("spellings of a label are one")
    return in_order(spelled)


class KnownTags(KnownLabels):
    """Entities of a known type can be scored in any scheme: B-LOC by a model that knows I-LOC."""

    def __init__(self, info: Info) -> None:
        super().__init__(info)
        parts = map(role_and_type, self.labels if marks_entities(self.labels) else ())
        self._types = {label_key(each[1]): each[1] for each in parts if each}

    def __call__(self, label: str, file: str, line: int | None = None) -> str:
        if self._types and self.numbers.find(label) is None:
            role, type_ = role_and_type(label) or ("", "")
            if label == "O" or (role and type_ in self._types.values()):
                return label
            if role and label_key(type_) in self._types:
                return f"{role}-{self._types[label_key(type_)]}"
        return super().__call__(label, file, line)

    def entity_type(self, name: str) -> str:
        """One that only ever lies within other entities is unknown, and so is never found."""
        return name if name in self._types.values() else self._types.get(label_key(name), name)
