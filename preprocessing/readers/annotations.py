"""Texts with their gold, as annotation tools export them: without the rows that are not gold, and
with one record for a text however many people annotated it."""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple, TypeVar

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.account import Account
from heedful.preprocessing.readers.cells import cell_text, flag_of, printed_value, scalar_text
from heedful.preprocessing.readers.columns import first_present, is_position, matches
from heedful.preprocessing.readers.files import find_files, place
from heedful.preprocessing.readers.formats import detect_format
from heedful.preprocessing.readers.header import is_filled
from heedful.preprocessing.readers.records import MISSING, Records
from heedful.preprocessing.readers.tables import Table, clean_text, open_table

T = TypeVar("T", bound=Hashable)

_MARKS = {  # the columns in which tools say more of a row
    "verdict": ("answer",),
    "cancelled": ("was_cancelled", "skipped"),
    "status": ("status",),
    "assignment": ("assignmentstatus",),
    "fuzzy": ("fuzzy",),
    "annotator": (
        "annotator", "annotator_id", "_annotator_id", "_session_id", "completed_by", "rater",
        "rater_id", "worker_id", "workerid",
    ),
    "annotation": ("annotation_id",),
    "task": ("_input_hash",),
}  # fmt: skip
_REASONS = {
    ("verdict", "reject"): "rejected",  # Prodigy's
    ("verdict", "ignore"): "ignored",
    ("status", "discarded"): "rejected",  # Argilla's
    ("assignment", "rejected"): "rejected",  # Mechanical Turk's
    ("fuzzy", "true"): "unfinished",  # Weblate's
}
_VERDICTS = {"accept", "reject", "ignore", ""}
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
    *,
    one_each: bool = False,
) -> Iterator[Annotation]:
    """Each value is a list. `agree` makes one of those that several annotators gave a text.

    An annotator's rows add up. With `one_each`, only those of one numbered task do.
    """
    tasks: dict[tuple[str, ...], tuple[Annotation, dict[str, list[Any]]]] = {}
    for each in annotations:
        if each.by is None:
            yield each
            continue
        first, votes = tasks.setdefault((each.by[0], *each.texts), (each, {}))
        voter = str(len(votes)) if one_each and not each.by[0] else each.by[1]
        votes.setdefault(voter, []).extend(each.value)
        if first is not each:
            account.drop("further_annotation", each.file, each.line, texts=each.texts)
            account.revise("annotations are merged")
    for first, votes in tasks.values():
        lists = [list(dict.fromkeys(items)) for who, items in votes.items() if who or items]
        if len(set(map(frozenset, lists))) > 1:
            account.changed["texts_whose_annotators_disagree"] += 1
        yield first._replace(value=agree(lists) if len(lists) > 1 else [*chain(*lists)])


def by_majority(votes: list[list[T]]) -> list[T]:
    """The labels or spans that most annotators gave. The first annotator breaks a tie."""
    counts = Counter(item for items in votes for item in items)
    return [item for item, n in counts.items() if 2 * n + (item in votes[0]) > len(votes)]


def has_header(table: Table, columns: Iterable[str], header: bool | None) -> bool:
    return isinstance(table, Records) or bool(header) or not all(map(is_position, columns))


def not_gold(marks: Mapping[str, str]) -> str:
    """Why the row with these marks is not, if so."""
    reasons = (_REASONS.get((mark, cell.lower())) for mark, cell in marks.items())
    return "cancelled" if flag_of(marks.get("cancelled", "")) else next(filter(None, reasons), "")


def _from_table(
    table: Table, columns: Mapping[str, str], header: bool | None, account: Account
) -> Iterator[Annotation]:
    *of_texts, (setting, gold) = columns.items()
    wanted, flags, tasks = dict(columns), _flag_columns(table, gold), _task_list(table, gold)
    if flags or tasks:
        wanted[setting] = flags[0] if flags else tasks or gold
    is_named = has_header(table, wanted.values(), header)
    marks = marks_of(table, [*wanted.values(), *flags]) if is_named else {}
    if gold.endswith(".responses") and (states := matches(f"{gold}.status", table.names)):
        marks["responses"] = str(states[0])
    rows, file = table.select(wanted, header, [*flags, *marks.values()]), table.file
    spelled = table.layout.columns | ({setting: gold} if flags or tasks else {})
    account.add_layout(replace(table.layout, columns=spelled))
    read_text = cell_text if setting == "spans" else clean_text
    titles = [f"{key}={column}" for key, column in of_texts]
    parts = flags or [name for name in table.names if f".{gold}." in f".{name}"]
    said = {flag_of(c) for at in _places(table, parts) for c in table.sample(at) if c.strip()}
    holds_names = said == {None} and len({re.sub(r"\d+$", "", name) for name in flags}) == 1
    control = None if matches(gold, table.names) else gold
    controls: set[str] = set()  # of Label Studio, that the file has results of
    for line, values in rows:
        texts = [read_text(values[at], title, file, line) for at, title in enumerate(titles)]
        value, by, reason, cells = values[len(titles)], None, "", {}
        if flags:
            value = dict(zip(table.kept[: len(flags)], values[len(wanted) :], strict=False))
            value = list(value.values()) if holds_names else value  # as in tag1, tag2 and tag3
        if False in said and isinstance(value, dict):  # where a zero says no, blanks say nothing
            value = value if is_filled(map(scalar_text, value.values())) else None
        if marks:
            written = (scalar_text(cell).strip() for cell in values[-len(marks) :])
            cells = dict(zip(marks, written, strict=True))
            value, by, reason = _judged(value, cells, file)
        if not reason and value is not None and value is not MISSING:
            votes = _responses(value, cells.get("responses"), account)
            if tasks and isinstance(value, list):
                votes = list(_results(value, setting, control, controls, place(file, line)))
            if votes is None:
                yield Annotation(texts, value, file, line, by)
                continue
            for number, vote in enumerate(votes):
                yield Annotation(texts, vote, file, line, (f"{file} {line}", str(number)))
            if votes:
                continue
        elif reason or setting == "spans":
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


def _task_list(table: Table, gold: str) -> str | None:
    """The column of annotations in Label Studio's full export. `gold` is it, or one control."""
    if not any(name.startswith("data.") for name in table.names):
        return None
    column = first_present(_TASK_LISTS, table.names)
    is_elsewhere = is_position(gold) or set(matches(gold, table.names)) - {
        *matches(column or "", table.names)
    }
    return None if is_elsewhere else column


def marks_of(table: Table, asked: Sequence[str]) -> dict[str, str]:
    """Each one's position. A column that was asked for is data, even if it holds verdicts."""
    taken, marks = _places(table, asked), {}
    for mark, names in _MARKS.items():
        free = [at for at in _places(table, names) if at not in taken]
        if free:
            marks[mark] = free[0]
    answers = table.sample(marks["verdict"]) if "verdict" in marks else []
    if not answers or not {answer.strip().lower() for answer in answers} <= _VERDICTS:
        marks.pop("verdict", None)
        marks.pop("task", None)
    ids = matches("id", table.names)
    if ids and "annotation" in marks:
        marks["task"] = ids[0]
    elif ids and "Comments" in table.names and "annotator" not in marks:
        marks["task of doccano"] = ids[0]
    elif "annotator" not in marks:
        marks.pop("annotation", None)
    return {mark: str(at) for mark, at in marks.items()}


def _judged(
    value: Any, marks: dict[str, str], file: str
) -> tuple[Any, tuple[str, str] | None, str]:
    """A row's value, who gave it, and any reason for which it is not gold."""
    reason = not_gold(marks)
    if task := marks.get("task of doccano"):  # each annotator's file also has what they left
        return value, (task, file if value else ""), reason
    annotator = marks.get("annotator") or marks.get("annotation", "")
    if value is MISSING or value == "":
        if annotator or marks.get("verdict"):
            value = ""  # tools write nothing where someone looked and marked nothing
        elif marks.keys() & {"annotator", "annotation", "verdict"}:
            reason = reason or "no_label"
    by = (marks.get("task", ""), annotator) if marks.keys() & {"annotator", "task"} else None
    return value, by, reason


def _responses(value: Any, states: str | None, account: Account) -> list[Any] | None:
    """The values that Argilla's annotators submitted. None, if these are not its responses."""
    if not isinstance(value, list):
        return None
    if states:
        pairs = list(zip(value, printed_value(states) or (), strict=False))
    elif value and all(isinstance(x, dict) and x.keys() >= {"value", "user_id"} for x in value):
        pairs = [(x["value"], x.get("status", "submitted")) for x in value]
    else:
        return None
    votes = [each for each, state in pairs if state == "submitted"]
    if len(votes) < len(value):
        account.revise("only gold is read")
    return votes


def _results(
    annotations: list[Any], setting: str, control: str | None, seen: set[str], where: str
) -> Iterator[list[Any]]:
    """The values of each annotation that was not cancelled, without relations and comments."""
    done = [x for x in annotations if isinstance(x, dict)]
    done = [x for x in done if not (x.get("was_cancelled") or x.get("skipped"))]
    truth = next((each for each in done if each.get("ground_truth")), None)
    for each in [truth] * len(done) if truth else done:  # it overrules the others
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
