"""How heedful writes a text into a cell of CSV or TSV, and how that text is read back."""

import re
from collections.abc import Iterable, Sequence

# Apostrophes before a formula get one more, so that taking one away always gives the text back.
_FORMULA = re.compile(r"'*(\s*[-+=@]|[\t\r])|'+ ")  # a CR is read as a space
_HARMLESS = re.compile(r"'*[-+]([0-9]*\.?[0-9]+([eE][-+]?[0-9]+)?)?")  # a number, or a sign alone
_QUOTED = re.compile(r'"(""[^"]*+)++"')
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
    needs_quotes = text.startswith('"') if tabs else re.search('^ |[",;\t\r\n]', text)
    return '"{}"'.format(text.replace('"', '""')) if needs_quotes else text


def text_of_cell(cell: str, *, tabs: bool) -> str:
    """The inverse, for a table that `is_own_table`. A reader of CSV has undone its quotes."""
    if tabs and _QUOTED.fullmatch(cell):
        return cell[1:-1].replace('""', '"')
    return cell[1:] if cell.startswith("'") and _needs_guard(cell) else cell


def is_own_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> bool:
    """Whether heedful may have written it. In any other table, such marks are its author's."""
    if not _OWN_HEADER.search("\t".join(name.strip().lower() for name in header)):
        return False
    return all(cell.startswith("'") for row in rows for cell in row if _needs_guard(cell))


def _needs_guard(text: str) -> bool:
    return bool(_FORMULA.match(text)) and not _HARMLESS.fullmatch(text)
