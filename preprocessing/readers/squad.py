"""Questions on a context: SQuAD's own JSON, or a table with a row for each question."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.cells import cell_text
from heedful.preprocessing.readers.columns import first_present, has_all, listing
from heedful.preprocessing.readers.files import find_files, place
from heedful.preprocessing.readers.formats import detect_format
from heedful.preprocessing.readers.tables import Table, open_table

_USUAL_NAMES = {
    "id": ("id",),
    "question": ("question",),
    "context": ("context",),
    "answers": ("answers.text", "answers", "answer_text", "answer.text", "answer"),
    "answer_start": ("answer_start",),
}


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


def read_questions(
    pattern: str, *, format: str | None = None, encoding: str | None = None
) -> Iterator[Question]:
    for path in find_files(pattern):
        found = detect_format(path, format, encoding)
        table = open_table(path, found, encoding, ["question", "context"])
        nested = "paragraphs" in table.names or "qas" in table.names
        for number, (line, entry) in enumerate(_nested(table) if nested else _flat(table), 1):
            yield _question(entry, number, table.file, line)


def _nested(table: Table) -> Iterator[tuple[int, dict[str, Any]]]:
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
                yield number, entry | {"context": paragraph["context"]}


def _flat(table: Table) -> Iterator[tuple[int, dict[str, Any]]]:
    if table.names and not has_all(["question", "context"], table.names):
        raise InputError(
            f'{table.file} is neither SQuAD JSON, with "data", "paragraphs" and "qas", nor a table '
            f"with the columns question and context. Found {listing(table.names)}."
        )
    present = {key: first_present(names, table.names) for key, names in _USUAL_NAMES.items()}
    columns = {key: name for key, name in present.items() if name is not None}
    for line, values in table.select(columns, None):
        yield line, dict(zip(columns, values, strict=True))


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
    answers = []
    for text, start in _answers(entry):
        start = cell_text(start, "answer_start", file, line).strip().removesuffix(".0")
        if start and not (start.removeprefix("-").isdecimal() and len(start) < 19):
            raise InputError(
                f"{place(file, line)}: question {id_} has the answer_start {start[:40]!r}, which "
                "is not a whole number."
            )
        if text := cell_text(text, "the answer", file, line):
            answers.append(Answer(text, int(start) if start else None))
    return Question(id_, question.strip(), context, answers, file, line)


def _answers(entry: dict[str, Any]) -> Iterator[tuple[Any, Any]]:
    """Text and start, from a list of objects, from two lists, or from two single values."""
    texts: Any = entry.get("answers")
    starts: Any = entry.get("answer_start")
    if isinstance(texts, dict):
        texts, starts = texts.get("text"), texts.get("answer_start")
    starts = iter(starts if isinstance(starts, list) else [starts])
    for text in texts if isinstance(texts, list) else [texts]:
        if isinstance(text, dict):
            yield text.get("text"), text.get("answer_start")
        else:
            yield text, next(starts, None)
