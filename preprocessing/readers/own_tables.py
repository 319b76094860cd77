"""How heedful writes a text into a cell of CSV or TSV, and how that text is read back."""

import re
from collections.abc import Iterable, Sequence

# Apostrophes before a formula get one more, so that taking one away always gives the text back.
_FORMULA = re.compile(r"[\s']*[-+=@\t]|\r|\s*'+\s")  # a guarded CR is read as a space or an LF
_HARMLESS = re.compile(r"'*[-+]([0-9]*\.?[0-9]+([eE][-+]?[0-9]+)?)?")  # a number, or a sign alone
_QUOTED = re.compile(r'" *(""[^"]*+)++"')
# Columns of what `translate`, `evaluate` and `predict` write. A user may have added others.
_OWN_HEADER = re.compile(
    r"(^|\t)(translations?|probabilities\.[^\t]*|value|answer\tstart\tend\tscore|tags\tentities"
    r"|masks|is_next|embedding)(\t|$)"
)


def written_cell(text: str, *, tabs: bool) -> str:
    """What stands between the separators. In TSV, a tab or a line break becomes a space."""
    if tabs:
        text = re.sub("[\t\r\n]", " ", text)
    if _needs_guard(text):
        text = "'" + text  # or a spreadsheet would run it
    # TSV quotes nothing, but spreadsheets and pandas take a first quote for one that does.
    needs_quotes = re.search('^ *"' if tabs else '^ |[",;\t\r\n]', text)
    return '"{}"'.format(text.replace('"', '""')) if needs_quotes else text


def text_of_cell(cell: str, *, tabs: bool) -> str:
    """The inverse, for a table that `is_own_table`. A reader of CSV has undone its quotes."""
    bare = cell.lstrip(" ")  # a person may have typed spaces around it
    if tabs and _QUOTED.fullmatch(quoted := bare.rstrip(" ")):
        return quoted[1:-1].replace('""', '"')
    return bare[1:] if bare.startswith("'") and _needs_guard(bare) else cell


def is_own_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> bool:
    """Whether heedful may have written it. In any other table, such marks are its author's."""
    if not _OWN_HEADER.search("\t".join(name.strip().lower() for name in header)):
        return False
    cells = (cell.strip(" ") for row in rows for cell in row)
    return all(cell.startswith("'") for cell in cells if _needs_guard(cell))


def _needs_guard(text: str) -> bool:
    return bool(_FORMULA.match(text)) and not _HARMLESS.fullmatch(text)
