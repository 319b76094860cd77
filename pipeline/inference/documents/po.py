"""gettext's catalogues and templates. Empty translations are filled, and marked as fuzzy."""

import gettext
import re

import polib
from babel import UnknownLocaleError
from babel.messages.plurals import get_plural

from heedful.pipeline.inference.documents.document import Document, Piece, Segment
from heedful.pipeline.inference.texts.protected import Kind
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.files import failures_as_messages
from heedful.preprocessing.readers.po import CREDITS

_PLURAL_FORMS = re.compile(r"nplurals\s*=\s*([1-9])\s*;\s*plural\s*=([^;]+)")
# polib would double the backslash of \a or \033, and end a line at any of these breaks.
_ESCAPE = re.compile(r'(\\[ntrvbf"\\])|\\')
_HIDDEN = {ord(each): 0xFDE1 + n for n, each in enumerate("\v\f\x1c\x1d\x1e\x85\u2028\u2029")}
_SHOWN = {0xFDE0: ord("\\")} | {hidden: shown for shown, hidden in _HIDDEN.items()}
_RARE = re.compile(r"(\ufde0(?:\d{1,3}|x[\da-fA-F]+|.)(?:\[[\d;]*m)?|[\ufde1-\ufde8])")
_UNCLOSED = re.compile(r'(?m)^[ \t]*(msg\S+[ \t]+)?"([^"\\\n]|\\.)*+$')  # polib drops its end


class Po(Document):
    def read(self) -> None:
        text = _ESCAPE.sub(lambda each: each[1] or "\ufde0", self.read_text()).translate(_HIDDEN)
        if found := _UNCLOSED.search(text):
            self.refuse(text.count("\n", 0, found.start()) + 1, "its quote does not close")
        with failures_as_messages(self.path):
            self._file = polib.pofile(f"{text}\n\n", wrapwidth=79)  # it would open a mere path
        self.language = self._file.metadata.get("Language") or self.language
        self._empty: list[tuple[polib.POEntry, list[Segment]]] = []
        for entry in self._file:
            is_empty = not any([entry.msgstr, *entry.msgstr_plural.values()])
            if is_empty and not entry.obsolete and entry.msgid not in CREDITS:
                texts = filter(None, [entry.msgid, entry.msgid_plural])
                segments = [self.segment(_pieces(text), entry.linenum or 1) for text in texts]
                self._empty.append((entry, segments))
        self._forms = self._plural_forms() if any(e.msgid_plural for e, _ in self._empty) else []

    def written(self) -> str:
        for entry, segments in self._empty:
            if entry.msgid_plural:
                entry.msgstr_plural = {at: str(segments[n]) for at, n in enumerate(self._forms)}
            else:
                entry.msgstr = "".join(map(str, segments))
            entry.flags = list(dict.fromkeys(["fuzzy", *entry.flags]))
        if self._empty or self.encoding:
            self._file.metadata["Content-Type"] = "text/plain; charset=UTF-8"
        if self._empty and self.language:
            self._file.metadata["Language"] = self.language
        return str(self._file).translate(_SHOWN)

    def _plural_forms(self) -> list[int]:
        """For each, 0 if it takes the singular and 1 if the plural. A template gets its header."""
        header, locale = self._file.metadata, str(self.language).replace("-", "_")
        try:
            if not _PLURAL_FORMS.search(header.get("Plural-Forms", "")):
                header["Plural-Forms"] = get_plural(locale).plural_forms
            ((count, formula),) = _PLURAL_FORMS.findall(header["Plural-Forms"])
            singular = gettext.c2py(formula.strip())(1)
        except (ValueError, ArithmeticError, UnknownLocaleError):
            raise InputError(
                f"{self.path} has plurals, and its header no valid Plural-Forms. Add them, as "
                "`msginit --locale=de` does."
            ) from None
        return [int(form != singular or count == "1") for form in range(int(count))]


def _pieces(text: str) -> list[Piece]:
    parts = enumerate(_RARE.split(text))
    return [Piece("", part, Kind.POINT) if at % 2 else Piece(part) for at, part in parts]
