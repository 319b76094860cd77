"""HTML. Python's parser says where each tag and text lies, so all else keeps its bytes."""

import re
from functools import partial
from html import escape, unescape
from html.parser import HTMLParser
from itertools import accumulate, cycle, groupby
from typing import Any

from heedful.pipeline.inference.documents.document import Document, Piece, Segment
from heedful.pipeline.inference.texts.protected import BLOCK, VOID, Kind
from heedful.pipeline.inference.texts.sentences import BLOCK_TAGS, has_letters

_CODE = frozenset(["code", "kbd", "math", "pre", "samp", "script", "style", "textarea", "var"])
# The start tags that end an element which needs no end tag.
_ENDED_BY = {"p": BLOCK_TAGS - {"button", "label", "select"}, "li": {"li"}, "option": {"option"}}
_ENDED_BY |= {"td": {"td", "th", "tr"}, "th": {"td", "th", "tr"}, "tr": {"tr"}}
_ENDED_BY |= {"dd": {"dd", "dt"}, "dt": {"dd", "dt"}}
_TEXT_ATTRIBUTES = ("alt", "title", "placeholder", "aria-label")
_ATTRIBUTE = re.compile(r"""(?<=[\s"'/])([^\s/>="']++)(\s*=\s*)("[^"]*"|'[^']*'|[^\s>]*)""")
_TEMPLATE = re.compile(r"(\{[{%](?=[^{}]{0,200}[<>&])[^{}]{1,200}[%}]\})")  # not to be escaped
_CHARSET = re.compile(r"""(?i)((?:charset|\A<\?xml[^>]*encoding)=["']?)(?!["']?utf-8)[\w-]+""")
_SPACES = re.compile(r"[ \t\r\n\f]+")
_FIRST_SPACES, _LAST_SPACES = re.compile(r"\A\s+"), re.compile(r"(?<!\s)\s+\Z")

_escape = partial(escape, quote=False)


class Html(Document):
    def read(self) -> None:
        flow = Flow(self)
        flow.add_html(self.read_text(), 1)
        self._parts = flow.blocks()

    def written(self) -> str:
        return "".join(map(str, self._parts))


class _Tokens(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.found: list[tuple[tuple[int, int], str, dict[str, Any]]] = []  # place, tag, attributes

    def handle_starttag(self, tag: str, attrs: Any = ()) -> None:
        self.found.append((self.getpos(), tag, dict(attrs)))

    def handle_startendtag(self, tag: str, attrs: Any) -> None:
        self.handle_starttag(f"{tag}/", attrs)

    def handle_endtag(self, tag: str) -> None:
        self.handle_starttag(f"/{tag}")

    def handle_data(self, data: str) -> None:
        self.handle_starttag("")

    def handle_comment(self, data: str) -> None:
        self.handle_starttag("!/")

    def parse_pi(self, i: int) -> int:
        """PHP goes on past a > in its code."""
        if not self.rawdata.startswith(("<?php", "<?="), i):
            return super().parse_pi(i)
        self.handle_comment("")
        end = self.rawdata.find("?>", i)
        return len(self.rawdata) if end < 0 else end + 2

    handle_decl = handle_pi = unknown_decl = handle_comment  # type: ignore[assignment]


class Flow:
    """Gathers pieces. All of an element that is not to be translated becomes one."""

    def __init__(self, document: Document) -> None:
        self.document, self._pieces = document, list[tuple[Piece, int]]()  # each with its line
        self.open: list[str] = []
        self._kept_from: int | None = None  # the index in `open` of such an element

    def add(self, piece: Piece, line: int) -> None:
        if self._kept_from is not None and self._pieces:
            self._pieces[-1][0].source.extend(piece.source)
        elif self._kept_from is not None:  # it began in an earlier block of Markdown
            self._pieces.append((Piece("", [*piece.source], Kind.POINT), line))
        else:
            self._pieces.append((piece, line))

    def add_html(self, text: str, first_line: int) -> None:
        tokens = _Tokens()
        tokens.handle_comment("")  # for anything that the parser passes over at the start
        try:
            tokens.feed(text)
        except AssertionError as error:  # how it refuses <![
            self.document.refuse(first_line + tokens.getpos()[0] - 1, f"this is not HTML ({error})")
        if not tokens.cdata_elem and not re.match("<[A-Za-z!/]", tokens.rawdata):
            tokens.close()
        elif isinstance(self.document, Html):
            self.document.refuse(tokens.getpos()[0], "a tag, comment or script never ends")
        else:  # Markdown allows that
            tokens.handle_comment("")
        lines = [0, *accumulate(len(line) + 1 for line in text.split("\n"))]
        edges = [*(lines[line - 1] + column for (line, column), _, _ in tokens.found), len(text)]
        for at, ((line, _), tag, attributes) in enumerate(tokens.found):
            source, line = text[edges[at] : edges[at + 1]], first_line + line - 1
            if not tag:
                for is_code, part in zip(cycle([False, True]), _TEMPLATE.split(source)):
                    prose = Piece(_SPACES.sub(" ", unescape(part)), [part])
                    self.add(Piece("", [part], Kind.WORD) if is_code else prose, line)
            elif tag.startswith("/"):
                self.add(Piece(tag[1:], [source], Kind.CLOSING), line)
                self.close(tag[1:])
            elif source:
                self._start(tag, attributes, source, line)

    def taken(self) -> list[Piece]:
        pieces, self._pieces = [piece for piece, _ in self._pieces], []
        return pieces

    def blocks(self) -> list[Segment]:
        """A segment for each run of text, and for what lies between two."""
        segments = []
        for _, run in groupby(self._pieces, lambda p: bool(p[0].kind) and p[0].text in BLOCK_TAGS):
            pieces, lines = map(list, zip(*run, strict=True))
            for at, edge in (0, _FIRST_SPACES), (-1, _LAST_SPACES):  # they are the file's layout
                if not pieces[at].kind and (found := edge.search(pieces[at].source[0])):
                    pieces[at] = pieces[at]._replace(text=edge.sub(found[0], pieces[at].text))
            segments.append(self.document.segment(_links_apart(pieces), lines[0], _escape))
        self._pieces = []
        return segments

    def _start(self, tag: str, attributes: dict[str, Any], source: str, line: int) -> None:
        name = tag.removesuffix("/")
        while self.open and name in _ENDED_BY.get(self.open[-1], ()):
            self.close(self.open[-1])
        is_marked = str(attributes.get("translate")).lower() == "no"
        is_marked |= "notranslate" in str(attributes.get("class")).split()
        is_free = not is_marked and self._kept_from is None
        parts = self._tag(name, source, line) if is_free else [source]
        if tag != name or name in VOID:
            self.add(Piece(name, parts, Kind.POINT), line)
            return
        is_kept = is_marked or name in _CODE
        whole = Kind.POINT if name in ("script", "style") else Kind.WORD
        self.add(Piece(name, parts, whole if is_kept else Kind.OPENING), line)
        if is_kept and self._kept_from is None:
            self._kept_from = len(self.open)
        self.open.append(name)

    def close(self, name: str) -> None:
        if name in self.open[-100:]:
            while self.open.pop() != name:
                pass
        if self._kept_from is not None and len(self.open) <= self._kept_from:
            self._kept_from = None

    def _tag(self, name: str, source: str, line: int) -> list[Any]:
        """With segments for the attributes that hold text, and the new language and encoding."""
        language = self.document.language if name == "html" else None
        source = _CHARSET.sub(r"\1utf-8", source) if name in ("meta", "!") else source
        parts: list[Any] = _ATTRIBUTE.split(source)  # between two, a name, = and a value, in turn
        for at in range(1, len(parts), 4):
            key, value = parts[at].lower(), parts[at + 2]
            quote = value[:1] if value[:1] in "\"'" else ""
            if key in ("lang", "xml:lang") and language:
                parts[at + 2] = f"{quote}{language}{quote}"
            elif key in _TEXT_ATTRIBUTES:
                piece = Piece(_SPACES.sub(" ", unescape(value.strip(quote))), [value])
                parts[at + 2] = self.document.segment([piece], line, lambda new: f'"{escape(new)}"')
        if language and "lang" not in map(str.lower, parts[1::4]):
            parts[0] = f'{parts[0][:5]} lang="{language}"{parts[0][5:]}'
        return parts


def _links_apart(pieces: list[Piece]) -> list[Piece]:
    """With no words between them, as in a menu, they are no sentence."""
    is_within = False
    for text, _, kind in pieces:
        if kind and text == "a":
            is_within = kind is Kind.OPENING
        elif not kind and not is_within and has_letters(text):
            return pieces
    return [p._replace(text=BLOCK) if p.kind and p.text == "a" else p for p in pieces]
