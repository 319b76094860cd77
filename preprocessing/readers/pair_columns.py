"""Which two columns of a table hold the source and the target, when the user has not said."""

import logging
import re
from collections.abc import Sequence
from itertools import pairwise

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.account import FileLayout
from heedful.preprocessing.readers.columns import (
    are_keys,
    first_present,
    is_position,
    listing,
    locate,
    matches,
)
from heedful.preprocessing.readers.formats import MEMORY_FORMATS
from heedful.preprocessing.readers.grid import Grid
from heedful.preprocessing.readers.languages import (
    code_of,
    common_language,
    is_language_name,
    language_of,
)
from heedful.preprocessing.readers.tables import Table

log = logging.getLogger(__name__)

OF_A_MODEL = "model"  # the format of a layout that only gives a direction

_SOURCE_NAMES = ("source", "src", "source_text", "original", "input")
_TARGET_NAMES = ("target", "tgt", "trg", "target_text", "translation", "output")
_KEY_NAMES = ("id", "no", "nr", "index", "#")
_ADDRESS = re.compile(r"(?ai:\w+://|([a-z0-9-]+\.)+[a-z]{2,}(:\d+)?([/?#]|$))\S*")


def pair_columns(
    table: Table,
    source: str | None,
    target: str | None,
    header: bool | None,
    earlier: Sequence[FileLayout],
) -> tuple[dict[str, str], bool | None]:
    """The columns to select, and whether there is a header. `earlier` files fix the direction."""
    given = {"source_column": source, "target_column": target}
    columns = {setting: column for setting, column in given.items() if column is not None}
    if source is not None and source == target:
        raise InputError(f"source_column= and target_column= are both {source}. Give two columns.")
    if len(columns) == 2 or not table.names:  # an empty table has no rows, whatever is asked
        return {"source_column": "0", "target_column": "1"} | columns, header
    if len(table.names) == 1:
        raise InputError(
            f"{table.file} has one column ({listing(table.names)}), and pairs need two. Name its "
            "format, as in format=tsv or format=csv, or give two files as source= and target=."
        )
    sides = None
    if header is not False or not isinstance(table, Grid):
        has_sides = table.has_columns([_SOURCE_NAMES, _TARGET_NAMES])
        sides = _as_before(table, earlier)
        if sides and sides[0] > sides[1] and earlier[0].format == OF_A_MODEL:
            table.layout.revise("in the model's direction")
        sides = sides or (_named_sides(table.names) if has_sides else _language_sides(table))
    if sides:
        header = True
    elif not columns and not header and _starts_with_two_texts(table):
        log.warning("%s has more than two columns. The first two are read.", table.file)
        sides = [0, 1]
    taken = [locate(*column, table.names, table.file) for column in columns.items()]
    free = [side for side in sides or range(len(table.names)) if side not in taken]
    is_plain = [name.strip().casefold() for name in table.names] == ["source", "target"]
    if len(free) + len(taken) != 2 or not (is_plain or all(_is_text(table, at) for at in free)):
        raise InputError(
            f"{table.file} has the columns {listing(table.names)}, and not just two of them hold "
            "text. Choose two with source_column= and target_column=, by name or by position."
        )
    chosen = map(str, free)
    codes = [table.names[at].partition("-")[0] for at in free]
    if table.layout.format in MEMORY_FORMATS and len(table.names) == len(set(codes)) == 2:
        chosen = map(str, codes)  # later units may be for another region
    return {setting: columns.get(setting) or next(chosen) for setting in given}, header


def _as_before(table: Table, earlier: Sequence[FileLayout]) -> list[int] | None:
    """The columns with the names, or else the languages, that an earlier file's sides had."""
    names = table.names
    languages = [language_of(name) or code_of(name) for name in names]
    for layout in earlier:
        by_name = [
            matches(name, names) for name in layout.columns.values() if not is_position(name)
        ]
        by_language = [
            [at for at, found in enumerate(languages) if found == wanted]
            for wanted in layout.languages or ()
        ]
        for found in by_name, by_language:
            if list(map(len, found)) == [1, 1] and found[0] != found[1]:
                return found[0] + found[1]
        known = [at for found in by_language for at in found]
        sides = (_language_sides(table) or []) if len(known) == 1 else []
        if len(sides) == 2 and known[0] in sides:  # one known side fixes the other
            other = sides[1 - sides.index(known[0])]
            return [known[0], other] if by_language[0] else [other, known[0]]
    return None


def _named_sides(names: list[str]) -> list[int]:
    found = (first_present(usual, names) or "" for usual in (_SOURCE_NAMES, _TARGET_NAMES))
    return [at for name in found for at in matches(name, names)]


def _language_sides(table: Table) -> list[int] | None:
    """The candidates, if the first row names languages and so is a header."""
    names = table.names
    texts = list(range(len(names)))
    if len(names) > 2:  # a column "No" of numbers is not Norwegian
        texts = [at for at in texts if not are_keys(table.sample(at)) and names[at].strip()]
    common = [at for at in texts if common_language(names[at])]
    known = common if len(common) != 1 else [at for at in texts if language_of(names[at])]
    if len(known) == 1 and "eng" in re.split(r"[._]", names[known[0]].strip().casefold()):
        known = [at for at in texts if code_of(re.split(r"[._]", names[at])[-1])]  # as ceb
    if len({names[at].casefold() for at in known}) == len(known) >= 2:
        return known
    return texts if any(is_language_name(names[at]) for at in texts) else None


def _starts_with_two_texts(table: Table) -> bool:
    """As in lists that credit each pair's authors in a third column."""
    if not isinstance(table, Grid) or len(table.names) <= 2:
        return False
    keys = (are_keys(table.sample(at)) or _are_addresses(table.sample(at)) for at in (0, 1))
    return all(map(str.strip, table.names[:2])) and not any(keys)


def _are_addresses(cells: Sequence[str]) -> bool:
    """Most of them, since a crawl has some of every odd form."""
    return 2 * sum(bool(_ADDRESS.fullmatch(cell.strip())) for cell in cells) > len(cells)


def _is_text(table: Table, position: int) -> bool:
    """Not row numbers, addresses or names of corpora. Other cells, such as dates, may be meant."""
    first = table.names[position : position + 1]
    cells = table.sample(position)
    if isinstance(table, Grid) and are_keys(first):
        cells = first + cells
    ids = [re.fullmatch(r"[A-Za-z_#-]{0,20}([0-9]{1,18})\.?0?", cell.strip()) for cell in cells]
    rising = len(ids) > 1 and all(a and b and int(a[1]) < int(b[1]) for a, b in pairwise(ids))
    is_key = _are_addresses(cells) or (first_present(_KEY_NAMES, first) and are_keys(cells))
    are_few = 0 < 10 * len(set(cells)) <= len(cells) and " " not in "".join(cells)
    has_choice = len(table.names) > 2 and table.layout.format not in MEMORY_FORMATS
    return not (rising or is_key or (are_few and has_choice))
