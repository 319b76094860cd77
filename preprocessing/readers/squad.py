"""Questions on a context: SQuAD's own JSON, or a table with a row for each question."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.account import Account
from heedful.preprocessing.readers.cells import cell_text, printed_value
from heedful.preprocessing.readers.columns import first_present, has_all, listing, locate
from heedful.preprocessing.readers.files import find_files, place
from heedful.preprocessing.readers.formats import detect_format
from heedful.preprocessing.readers.tables import Table, open_table
from heedful.preprocessing.utils.text import printable

_USUAL_NAMES = {
    "id": ("id",),
    "question": ("question",),
    "context": ("context",),
    "answers": ("answers.text", "answers", "answer_text", "answer.text", "answer"),
    "answer_start": ("answer_start",),
    "is_impossible": ("is_impossible",),
}
_MARKS = {"": None, "true": True, "1": True, "1.0": True, "false": False, "0": False, "0.0": False}


class Answer(NamedTuple):
    text: str
    start: int | None  # as the file states it, in characters; not checked against the context


class Question(NamedTuple):
    id: str  # the question's number in its file, if it has no id
    question: str
    context: str  # exactly as written, so that offsets hold
    answers: list[Answer]  # none in a file to predict on, or for an unanswerable question
    file: str
    line: int  # in SQuAD's JSON, which is one line, the question's number in the file
    unanswerable: bool = False  # it is marked, or its answers are an empty list
    kept: dict[str, Any] | None = None  # the columns of `keep`
    marked: bool = False  # is_impossible is true
    has_empty_cell: bool = False  # for its answer, which may or may not say that there is none


def read_questions(
    pattern: str,
    *,
    with_answers: bool = True,
    keep: Sequence[str] = (),
    format: str | None = None,
    encoding: str | None = None,
    account: Account | None = None,
) -> Iterator[Question]:
    """`with_answers=False` is for prediction, and gives a table's blank rows too."""
    for path in find_files(pattern):
        found, needed = detect_format(path, format, encoding), ["question", "context"]
        table = open_table(path, found, encoding, needed, every_row=not with_answers)
        if "paragraphs" in table.names or {"context", "qas"} <= {*table.names}:
            entries = _nested(table, keep)
        elif has_all(needed, table.names) or not table.names:
            columns = _columns(table, with_answers)
            rows = table.select(columns, None, keep)
            entries = (
                (line, dict(zip(columns, values, strict=False)), values[len(columns) :])
                for line, values in rows
            )
        else:
            raise InputError(
                f'{table.file} is neither SQuAD JSON, with "data", "paragraphs" and "qas", nor a '
                f"table with the columns question and context. Found {listing(table.names)}. "
                "Rename its keys or columns to those."
            )
        (account or Account()).add_layout(table.layout)
        for number, (line, entry, values) in enumerate(entries, 1):
            kept = dict(zip(table.kept or keep, values, strict=True)) or None
            yield _question(entry, number, table.file, line)._replace(kept=kept)


def _nested(table: Table, keep: Sequence[str]) -> Iterator[tuple[int, dict[str, Any], list[Any]]]:
    if "paragraphs" in table.names:
        articles = table.select({"key": "paragraphs"}, None)
    else:
        rows = table.select({"context": "context", "key": "qas"}, None)
        articles = ((line, [[{"context": context, "qas": qas}]]) for line, (context, qas) in rows)
    number = 0
    for article, (paragraphs,) in articles:
        where = f"{table.file}, article {article:,}"
        for paragraph in _objects(paragraphs, "paragraphs", ["context", "qas"], where):
            for entry in _objects(paragraph["qas"], "qas", ["question"], where):
                number += 1
                entry = entry | {"context": paragraph["context"]}
                names = list(entry)
                yield number, entry, [entry[names[locate("keep", c, names, where)]] for c in keep]


def _columns(table: Table, with_answers: bool) -> dict[str, str]:
    present = {key: first_present(names, table.names) for key, names in _USUAL_NAMES.items()}
    if present["answer_start"] and not present["answers"]:  # SQuAD's two keys of an answer
        present["answers"] = first_present(["text"], table.names)
    if with_answers and table.names and not present["answers"]:
        raise InputError(
            f"{table.file} has no column of answers. Found {listing(table.names)}. Rename the one "
            "that holds them to answer."
        )
    unused = () if with_answers else ("answers", "answer_start")
    return {key: name for key, name in present.items() if name is not None and key not in unused}


def _objects(value: Any, name: str, keys: list[str], where: str) -> list[dict[str, Any]]:
    if isinstance(value, list) and all(
        isinstance(item, dict) and item.keys() >= set(keys) for item in value
    ):
        return value
    raise InputError(f'{where}: "{name}" must be a list of objects with {" and ".join(keys)}.')


def _question(entry: dict[str, Any], number: int, file: str, line: int) -> Question:
    id_, question, context = (
        cell_text(entry.get(key), key, file, line) for key in ("id", "question", "context")
    )
    id_ = id_.strip() or str(number)
    mark = cell_text(entry.get("is_impossible"), "is_impossible", file, line).strip().lower()
    if mark not in _MARKS:
        raise InputError(f"{place(file, line)}: is_impossible is {mark[:40]!r}, not true or false.")
    marked = bool(_MARKS[mark])
    answers, given = [], [] if marked else list(_answers(entry, context))
    for text, start in given:
        start = cell_text(start, "answer_start", file, line).strip().removesuffix(".0")
        if start and not (start.removeprefix("-").isdecimal() and len(start) < 19):
            raise InputError(
                f"{place(file, line)}: question {printable(id_)} has the answer_start "
                f"{start[:40]!r}, which is not a whole number."
            )
        if text := cell_text(text, "the answer", file, line):
            answers.append(Answer(text, int(start) if start else None))
    return Question(
        id_,
        question.strip(),
        context,
        answers,
        file,
        line,
        unanswerable=not given,
        marked=marked,
        has_empty_cell=entry.get("answers") == "" and not mark,
    )


def _answers(entry: dict[str, Any], context: str) -> Iterator[tuple[Any, Any]]:
    """Text and start, from a list of objects, from two lists, or from two single values."""
    texts: Any = entry.get("answers")
    starts: Any = entry.get("answer_start")
    if isinstance(texts, str) and (texts not in context or texts == "[]"):  # "[1]" may be an answer
        texts = texts if (printed := printed_value(texts)) is None else printed
    if isinstance(starts, str):
        starts = starts if (printed := printed_value(starts)) is None else printed
    if isinstance(texts, dict):
        texts, starts = texts.get("text"), texts.get("answer_start")
    starts = iter(starts if isinstance(starts, list) else [starts])
    for text in texts if isinstance(texts, list) else [texts]:
        if isinstance(text, dict):
            yield text.get("text"), text.get("answer_start")
        else:
            yield text, next(starts, None)
