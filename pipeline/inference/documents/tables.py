"""Tables. The translation is added to the file itself, so all other cells stay as they are."""

import io
import json
import re
from itertools import count, pairwise, takewhile

from heedful.pipeline.inference.documents.document import Document, Piece
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.cells import cell_text
from heedful.preprocessing.readers.columns import is_position, listing
from heedful.preprocessing.readers.delimited import first_lines, read_delimited, separated_by_header
from heedful.preprocessing.readers.files import split_sheet
from heedful.preprocessing.readers.formats import HEAD_ROWS, detect_format
from heedful.preprocessing.readers.json_files import read_json_lines
from heedful.preprocessing.readers.lines import row_end
from heedful.preprocessing.readers.own_tables import written_cell
from heedful.preprocessing.readers.tables import open_table

_SEPARATORS = {"tsv": "\t", "quoted_tsv": "\t", "comma": ",", "semicolon": ";"}
_CELL_CHARACTERS = 32_767  # Excel's limit, at which openpyxl would cut a text in silence


class Table(Document):
    def read(self) -> None:
        path, encoding = self.path, self.encoding
        if self.format == "tsv" and detect_format(path, None, encoding) == "quoted_tsv":
            self.format = "quoted_tsv"
        self._table = table = open_table(path, self.format, encoding, [self.column], every_row=True)
        if self.column is None:
            raise InputError(
                f"{self.path} is a table. Name the column to translate with text=. Found "
                f"{listing(table.names)}. For its bare lines, add format=text."
            )
        self._has_header = bool(self.header) or not is_position(self.column)
        self._cells = {
            line: self.segment([Piece(cell_text(value, "the text", table.file, line))], line)
            for line, (value,) in table.select({"text": self.column}, self.header)
        }
        records = read_json_lines(path, encoding) if self.format == "jsonl" else ()
        keys = {key for _, record in records for key in record}  # a table's are its first rows'
        taken = {name.partition(".")[0].strip().lower() for name in keys.union(table.names)}
        names = (f"translation_{n}" if n > 1 else "translation" for n in count(1))
        self._name = next(name for name in names if name not in taken)

    def written(self) -> str | bytes:
        cells = {line: str(segment) for line, segment in self._cells.items()}
        writers = {"jsonl": self._json_lines, "parquet": self._parquet, "xlsx": self._sheet}
        return writers.get(self.format, self._delimited)(cells)

    def _delimited(self, cells: dict[int, str]) -> str | bytes:
        end, format = row_end(self.path, self.encoding), self.format
        lines, head = self.read_text().split(end), first_lines(self.path, self.encoding)
        names = [name for name in self._table.names if name.strip() and "\n" not in name]
        found = re.findall('^"?sep=(.)', "".join(head[:1])) or separated_by_header(head, names)
        separator = _SEPARATORS.get(format) or (found[0] if found else ",")
        rows = read_delimited(self.path, format, self.encoding, names)[1]
        widths = {start: len(row) for start, row in rows}
        last = len(lines) + bool(lines[-1])
        above = [at for at in takewhile(lambda at: at not in cells, widths) if widths[at]]
        cells |= dict.fromkeys(above[-1:] if self._has_header else [], self._name)
        widest = max((widths[at] for at in cells), default=0)  # rows may end in empty cells
        for start, following in pairwise([*widths, last]):
            if start in cells and (row := lines[at := following - 2].rstrip("\r")):
                cell = written_cell(cells[start], tabs=format == "tsv")
                cell = f'"{cell}"' if format == "quoted_tsv" and cell[:1] != '"' else cell
                gap = separator * (1 + widest - widths[start])
                lines[at] = row + gap + cell + lines[at][len(row) :]
        return end.join(lines)

    def _json_lines(self, cells: dict[int, str]) -> str | bytes:
        lines = self.read_text().split("\n")
        for at, text in cells.items():
            line, value = lines[at - 1], json.dumps(text, ensure_ascii=False)
            if re.match(r"\s*\[\s*\{", line):
                self.refuse(at, "this is a list of records. Put each on a line of its own")
            end = len(line.rstrip()) - 1
            key = f'"{self._name}": ' if line[end] == "}" else ""  # or it is a list
            lines[at - 1] = f"{line[:end]}, {key}{value}{line[end:]}"
        return "\n".join(lines)

    def _parquet(self, cells: dict[int, str]) -> str | bytes:
        from pyarrow import array, parquet

        table = parquet.read_table(self.path)
        table = table.append_column(self._name, array(cells.values(), "string"))
        parquet.write_table(table, out := io.BytesIO())
        return out.getvalue()

    def _sheet(self, cells: dict[int, str]) -> str | bytes:
        from openpyxl import load_workbook
        from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

        path, title = split_sheet(self.path)
        content = io.BytesIO(path.read_bytes())
        book = load_workbook(content, keep_vba=path.suffix == ".xlsm", rich_text=True)
        named = [each for each in book.worksheets if each.title.casefold() == str(title).casefold()]
        heads = {
            each: {str(c.value) for (row, _), c in each._cells.items() if row <= HEAD_ROWS}
            for each in named or [each for each in book.worksheets if each.sheet_state == "visible"]
        }
        sheet = max(heads, key=lambda each: len(heads[each].intersection(self._table.names)))
        used = {cell.column for cell in sheet._cells.values() if cell.value is not None}
        column = 1 + max(used | {each.max_col for each in sheet.merged_cells.ranges}, default=0)
        header = {min(cells) - 1: self._name} if cells and self._has_header else {}
        for row, text in (header | cells).items():
            if len(text) > _CELL_CHARACTERS:
                self.refuse(row, "its translation does not fit a cell. Save the sheet as CSV")
            if text:
                sheet.cell(row, column, ILLEGAL_CHARACTERS_RE.sub(" ", text)).data_type = "s"
        book.save(out := io.BytesIO())
        return out.getvalue()
