"""Which two columns of a table hold the source and the target, when the user has not said."""

import logging
import re

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.columns import first_present, listing, locate, matches
from heedful.preprocessing.readers.grid import Grid
from heedful.preprocessing.readers.tables import Table

log = logging.getLogger(__name__)

_SOURCE_NAMES = ("source", "src", "source_text", "original", "input")
_TARGET_NAMES = ("target", "tgt", "trg", "target_text", "translation", "output")
_LANGUAGES = """
    ar arabic bg bulgarian bn bengali ca catalan cs czech da danish de deu german deutsch el greek
    en eng english es spa spanish español et estonian fa persian fi finnish fr fra french français
    he hebrew hi hindi hr croatian hu hungarian indonesian it ita italian ja jpn japanese ko korean
    lt lithuanian lv latvian nl dutch no norwegian pl polish pt por portuguese ro romanian ru rus
    russian sk slovak sl slovenian sr serbian sv swedish sw swahili ta tamil th thai tr turkish
    uk ukrainian ur urdu vi vietnamese zh cmn chinese mandarin
"""
_LANGUAGE_NAME = re.compile(
    rf"(\w+[._])?({'|'.join(_LANGUAGES.split())})([-_]\w+)?", flags=re.IGNORECASE
)


def pair_columns(
    table: Table, source: str | None, target: str | None, header: bool | None
) -> tuple[dict[str, str], bool | None]:
    """The columns to select, and whether there is a header."""
    given = {"source_column": source, "target_column": target}
    columns = {setting: column for setting, column in given.items() if column is not None}
    if source is not None and source == target:
        raise InputError(f"source_column= and target_column= are both {source}. Give two columns.")
    if len(columns) == 2 or not table.names:
        return columns, header
    sides = None if header is False and isinstance(table, Grid) else _named_sides(table.names)
    if sides:
        header = True
    elif not columns and not header and _starts_with_two_texts(table):
        log.warning("%s has more than two columns. The first two are read.", table.file)
        sides = [0, 1]
    taken = [locate(*column, table.names, table.file) for column in columns.items()]
    free = [str(side) for side in sides or range(len(table.names)) if side not in taken]
    if len(table.names) == 1:
        raise InputError(
            f"{table.file} has one column ({listing(table.names)}), and pairs need two. Name its "
            "format, as in format=tsv or format=csv, or give two files as source= and target=."
        )
    if len(free) + len(taken) != 2:
        raise InputError(
            f"{table.file} has the columns {listing(table.names)}. Choose two with source_column= "
            "and target_column=, by name or by position."
        )
    return {setting: columns.get(setting) or free.pop(0) for setting in given}, header


def _named_sides(names: list[str]) -> list[int] | None:
    """The positions of the columns that are named for their side or their language."""
    source, target = first_present(_SOURCE_NAMES, names), first_present(_TARGET_NAMES, names)
    if source and target:
        return matches(source, names) + matches(target, names)
    languages = [at for at, name in enumerate(names) if _LANGUAGE_NAME.fullmatch(name.strip())]
    distinct = len({names[at].casefold() for at in languages})
    return languages if distinct == len(languages) >= 2 else None


def _starts_with_two_texts(table: Table) -> bool:
    """As in lists that credit each pair's authors in a third column."""
    if not isinstance(table, Grid) or len(table.names) <= 2:
        return False
    return all(map(str.strip, table.names[:2])) and not any(map(table.holds_keys, (0, 1)))
