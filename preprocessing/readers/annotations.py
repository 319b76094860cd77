"""Texts with their gold, as annotation tools export them: without the rows that are not gold, and
with one record for a text however many people annotated it."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.account import Account
from heedful.preprocessing.readers.cells import cell_text, flag_of, scalar_text
from heedful.preprocessing.readers.columns import first_present, is_position, matches
from heedful.preprocessing.readers.files import find_files, place
from heedful.preprocessing.readers.formats import detect_format
from heedful.preprocessing.readers.records import MISSING, Records
from heedful.preprocessing.readers.tables import Table, clean_text, open_table

T = TypeVar("T", bound=Hashable)

_MARKS = {  # the columns in which tools say more of a row
    "verdict": ("answer",),
    "cancelled": ("was_cancelled", "skipped"),
    "annotator": (
        "annotator", "annotator_id", "_annotator_id", "_session_id", "completed_by", "rater",
        "rater_id", "worker_id", "workerid",
    ),
    "annotation": ("annotation_id",),
    "task": ("_input_hash",),
}  # fmt: skip
_VERDICTS = {"accept": None, "reject": "rejected", "ignore": "ignored"}  # Prodigy's
_TASK_LISTS = ("annotations", "completions")  # Label Studio's
_KINDS_OF_RESULT = {"spans": {"labels"}, "label": {"choices", "taxonomy", "rating", "number"}}


class Annotation(NamedTuple):
    texts: list[str]
    value: Any  # a cell, a list, or an object such as a flag for each label
    file: str
    line: int
    by: tuple[str, str] | None = None  # the task and the annotator, where a text may have several


def read_annotations(
    pattern: str,
    columns: Mapping[str, str],
    *,
    format: str | None,
    header: bool | None,
    encoding: str | None,
    account: Account,
) -> Iterator[Annotation]:
    """The last of the `columns` is "label" or "spans". With spans, a text stays as written."""
    *texts, gold = columns.values()
    names = texts if "," in gold else [*texts, gold]
    for path in find_files(pattern):
        found = detect_format(path, format, encoding)
        table = open_table(path, found, encoding, names, exact="spans" in columns)
        asked = columns
        if found == "fasttext" and len(texts) == 1:
            asked = dict(zip(columns, ("text", "label"), strict=True))
        yield from _from_table(table, asked, header, account)


def merged(
    annotations: Iterable[Annotation],
    agree: Callable[[list[list[Any]]], list[Any]],
    account: Account,
) -> Iterator[Annotation]:
    """Each value is a list. `agree` makes one of those that several annotators gave a text."""
    tasks: dict[tuple[str, ...], tuple[Annotation, dict[str, list[Any]]]] = {}
    for each in annotations:
        if each.by is None:
            yield each
            continue
        first, votes = tasks.setdefault((each.by[0], *each.texts), (each, {}))
        votes.setdefault(each.by[1], []).extend(each.value)
        if first is not each:
            account.drop("further_annotation", each.file, each.line, texts=each.texts)
            account.revise("annotations are merged")
    for first, votes in tasks.values():
        lists = [list(dict.fromkeys(items)) for items in votes.values()]
        if len(set(map(frozenset, lists))) > 1:
            account.changed["texts_whose_annotators_disagree"] += 1
        yield first._replace(value=agree(lists) if len(lists) > 1 else lists[0])


def by_majority(votes: list[list[T]]) -> list[T]:
    """The labels or spans that most annotators gave. The first annotator breaks a tie."""
    counts = Counter(item for items in votes for item in items)
    return [item for item, n in counts.items() if 2 * n + (item in votes[0]) > len(votes)]


def _from_table(
    table: Table, columns: Mapping[str, str], header: bool | None, account: Account
) -> Iterator[Annotation]:
    *of_texts, (setting, gold) = columns.items()
    wanted, flags, tasks = dict(columns), _flag_columns(table, gold), _task_list(table, gold)
    if flags or tasks:
        wanted[setting] = flags[0] if flags else tasks or gold
    named = [column for column in wanted.values() if not is_position(column)]
    has_names = isinstance(table, Records) or bool(named or header)
    marks = _marks(table, [*wanted.values(), *flags]) if has_names else {}
    rows, file = table.select(wanted, header, [*flags, *marks.values()]), table.file
    spelled = table.layout.columns | ({setting: gold} if flags or tasks else {})
    account.add_layout(replace(table.layout, columns=spelled))
    read_text = cell_text if setting == "spans" else clean_text
    titles = [f"{key}={column}" for key, column in of_texts]
    has_zeros = any(map(_says_no, (c for at in _places(table, flags) for c in table.sample(at))))
    control = None if matches(gold, table.names) else gold
    controls: set[str] = set()  # of Label Studio, that the file has results of
    for line, values in rows:
        texts = [read_text(values[at], title, file, line) for at, title in enumerate(titles)]
        value, by, reason = values[len(titles)], None, None
        if flags:
            value = dict(zip(table.kept[: len(flags)], values[len(wanted) :], strict=False))
            if has_zeros and not any(scalar_text(cell).strip() for cell in value.values()):
                value = None
        if marks:
            cells = (scalar_text(cell).strip() for cell in values[-len(marks) :])
            value, by, reason = _judged(value, dict(zip(marks, cells, strict=True)))
        if reason:
            account.revise("only gold is read")
        elif tasks and isinstance(value, list):
            results = list(_results(value, setting, control, controls, place(file, line)))
            for number, result in enumerate(results):
                yield Annotation(texts, result, file, line, (f"{file} {line}", str(number)))
            if results:
                continue
        elif value is not None and value is not MISSING:
            yield Annotation(texts, value, file, line, by)
            continue
        elif setting == "spans":
            account.revise("only gold is read")
        account.drop(reason or "no_label", file, line, texts=texts)
    if controls and control not in (None, *controls):
        raise InputError(
            f"{file} has no annotations named {control}. It has: {', '.join(sorted(controls))}. "
            f"Name one with {setting}=."
        )


def _flag_columns(table: Table, gold: str) -> list[str]:
    """Those of `label=a,b,c`, unless one column has that whole name."""
    if "," not in gold or table.has_columns([gold]):
        return []
    flags = [name.strip() for name in gold.strip("[]").split(",")]
    table.has_columns([name for name in flags if not is_position(name)])
    return flags


def _places(table: Table, columns: Sequence[str]) -> list[int]:
    found = ([int(c)] if is_position(c) else matches(c, table.names) for c in columns)
    return [at for each in found for at in each if at < len(table.names)]


def _says_no(cell: str) -> bool:
    return bool(cell.strip()) and flag_of(cell) is False


def _task_list(table: Table, gold: str) -> str | None:
    """The column of annotations in Label Studio's full export. `gold` is it, or one control."""
    if not any(name.startswith("data.") for name in table.names):
        return None
    column = first_present(_TASK_LISTS, table.names)
    is_elsewhere = is_position(gold) or set(matches(gold, table.names)) - {
        *matches(column or "", table.names)
    }
    return None if is_elsewhere else column


def _marks(table: Table, asked: Sequence[str]) -> dict[str, str]:
    """Each one's position. A column that was asked for is data, even if it holds verdicts."""
    taken, marks = _places(table, asked), {}
    for mark, names in _MARKS.items():
        free = [at for at in _places(table, names) if at not in taken]
        if free:
            marks[mark] = free[0]
    answers = table.sample(marks["verdict"]) if "verdict" in marks else []
    if not answers or not {answer.strip().lower() for answer in answers} <= {"", *_VERDICTS}:
        marks.pop("verdict", None)
        marks.pop("task", None)
    if "annotation" in marks and (ids := matches("id", table.names)):
        marks["task"] = ids[0]
    elif "annotator" not in marks:
        marks.pop("annotation", None)
    return {mark: str(at) for mark, at in marks.items()}


def _judged(value: Any, marks: dict[str, str]) -> tuple[Any, tuple[str, str] | None, str | None]:
    """A row's value, who gave it, and any reason for which it is not gold."""
    verdict = marks.get("verdict", "").lower()
    reason = "cancelled" if flag_of(marks.get("cancelled", "")) else _VERDICTS.get(verdict)
    annotator = marks.get("annotator") or marks.get("annotation", "")
    if value is MISSING or value == "":
        if annotator or verdict:
            value = ""  # tools write nothing where someone looked and marked nothing
        elif marks.keys() & {"annotator", "annotation", "verdict"}:
            reason = reason or "no_label"
    by = (marks.get("task", ""), annotator) if marks.keys() & {"annotator", "task"} else None
    return value, by, reason


def _results(
    annotations: list[Any], setting: str, control: str | None, seen: set[str], where: str
) -> Iterator[list[Any]]:
    """The values of each annotation that was not cancelled, without relations and comments."""
    for each in annotations:
        if not isinstance(each, dict) or each.get("was_cancelled") or each.get("skipped"):
            continue
        found: dict[str, list[Any]] = {}  # by the control that they were made with
        for result in each["result"] if isinstance(each.get("result"), list) else ():
            value = result.get("value") if isinstance(result, dict) else None
            if not isinstance(value, dict) or _KINDS_OF_RESULT[setting].isdisjoint(value):
                continue
            if setting == "spans" or "start" not in value:  # or it says more of a span
                found.setdefault(str(result.get("from_name")), []).append(value)
        seen.update(found)
        if control is None and setting == "label" and len(found) > 1:
            raise InputError(
                f"{where} answers several questions: {', '.join(found)}. Name one with label=."
            )
        yield [value for name in found if control in (None, name) for value in found[name]]
