"""Sentences with a tag for each word: a word on each row, as in CoNLL, or a sentence on each."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, zip_longest
from typing import Any, NamedTuple

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.limits import MAX_SENTENCE_CHARACTERS
from heedful.preprocessing.readers.account import Account
from heedful.preprocessing.readers.cells import cell_text, printed_value
from heedful.preprocessing.readers.files import find_files, place
from heedful.preprocessing.readers.tagged_columns import Selection, select_tagged

_NEVER_EMPTY = ("UPOS", "XPOS", "HEAD", "DEPREL")  # so that CoNLL-U's _ means "not annotated"


class TaggedSentence(NamedTuple):
    words: list[str]  # as written, so a word may be empty or invisible
    tags: list[str]  # one for each word, or none at all where they were not asked for
    file: str
    lines: list[int]  # of each word
    kept: dict[str, Any]  # the columns of `keep`, on its first row

    @property
    def line(self) -> int:
        return self.lines[0]


def read_tagged(
    pattern: str,
    *,
    word_column: str | None = None,
    tag_column: str | None = None,
    sentence_column: str | None = None,
    with_tags: bool = True,
    keep: Sequence[str] = (),
    format: str | None = None,
    header: bool | None = None,
    encoding: str | None = None,
    account: Account | None = None,
) -> Iterator[TaggedSentence]:
    """Every sentence that has a word. One that is not annotated is dropped.

    `with_tags=False` is for prediction. It reads the words alone, and gives rows with none too.
    """
    account = account or Account()
    columns = {"word_column": word_column} | ({"tag_column": tag_column} if with_tags else {})
    for path in find_files(pattern):
        selection = select_tagged(path, format, encoding, columns, sentence_column, keep, header)
        account.add_layout(selection.layout)
        tags = selection.layout.columns.get("tag_column")
        marks_gaps = selection.layout.format == "conllu" and tags in _NEVER_EMPTY
        for sentence in (_row_by_row if selection.has_lists else _word_by_word)(selection):
            has_no_tags = with_tags and sentence.words and not sentence.tags
            if has_no_tags or (marks_gaps and "_" in sentence.tags):
                account.drop("no_label", sentence.file, sentence.line, words=sentence.words)
            elif sentence.words or not with_tags:
                yield sentence


def _word_by_word(selection: Selection) -> Iterator[TaggedSentence]:
    file, settings = selection.layout.file, list(selection.layout.columns)
    sentence, characters, number = None, 0, ""
    for line, values in chain(selection.rows, [(0, [])]):
        cells = {s: cell_text(v, s, file, line) for s, v in zip(settings, values, strict=False)}
        earlier, number = number, cells.get("sentence_column", "").strip() or number
        is_break = not values and (not line or "sentence_column" not in settings)
        if sentence is not None and (is_break or number != earlier):
            yield sentence
            sentence, characters = None, 0
        if not values:
            continue
        if sentence is None:
            kept = dict(zip(selection.kept, values[len(settings) :], strict=True))
            sentence = TaggedSentence([], [], file, [], kept)
        _add_word(sentence, cells["word_column"], cells.get("tag_column"), line)
        characters += len(cells["word_column"]) + 1
        if characters > MAX_SENTENCE_CHARACTERS:
            raise InputError(
                f"{place(file, sentence.line)}: the sentence that starts here is longer than the "
                f"limit of {MAX_SENTENCE_CHARACTERS:,} characters. Part sentences by blank lines, "
                "or with sentence_column=."
            )


def _row_by_row(selection: Selection) -> Iterator[TaggedSentence]:
    file, settings = selection.layout.file, list(selection.layout.columns)
    for line, values in selection.rows:
        values = values or [""] * (len(settings) + len(selection.kept))
        words = _spaced_like_tags(*values[: len(settings)])
        words = words or _items(values[0], "word_column", file, line)
        tags: Sequence[str | None] = [None] * len(words)
        if "tag_column" in settings:
            tags = _items(values[1], "tag_column", file, line)
            if len(tags) != len(words) and isinstance(values[1], str):
                tags = [tag for part in tags for tag in (part or "").split(",")]
        if tags and len(words) != len(tags):
            raise InputError(
                f"{place(file, line)} has {len(words):,} words and {len(tags):,} tags."
            )
        kept = dict(zip(selection.kept, values[len(settings) :], strict=True))
        sentence = TaggedSentence([], [], file, [] if words else [line], kept)
        for word, tag in zip_longest(words, tags):
            _add_word(sentence, word, tag, line)
        yield sentence


def _add_word(sentence: TaggedSentence, word: str, tag: str | None, line: int) -> None:
    if tag is not None:
        if not tag.strip():
            raise InputError(f"{place(sentence.file, line)}: the word {word[:40]!r} has no tag.")
        sentence.tags.append(tag.strip())
    sentence.words.append(word)
    sentence.lines.append(line)


def _spaced_like_tags(words: Any, tags: Any = None, *_: Any) -> list[str]:
    """Beside bare tags, "[1,2] is cited in [3]" is a sentence and no broken list."""
    if not (isinstance(words, str) and isinstance(tags, str) and words.startswith("[")):
        return []
    fits = "[" not in tags and len(words.split()) == len(tags.split())
    return words.split() if fits and printed_value(words) is None else []


def _items(value: Any, setting: str, file: str, line: int) -> list[str]:
    """From a list, a printed list, or a text with spaces between its items."""
    if not isinstance(value, list):
        text = cell_text(value, setting, file, line)
        value = printed_value(text)
        opens_list = re.match(r"""\s*"?\[([]'"]|\S*,)""", text) and text.rstrip(' "').endswith("]")
        if opens_list and value is None:
            raise InputError(f"{place(file, line)}: {setting} holds a list that is not whole.")
        if not isinstance(value, list) or not (opens_list or setting == "tag_column"):
            return text.split()  # "[laughs]" is a word
    if any(isinstance(item, list | dict) for item in value):
        raise InputError(
            f"{place(file, line)}: {setting} holds spans, and a tag for each word is needed. "
            "For spans of characters, name the columns with text= and spans=."
        )
    return [cell_text(item, setting, file, line) for item in value]
