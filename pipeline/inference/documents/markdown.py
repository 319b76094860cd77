"""Markdown: CommonMark with GitHub's additions. Only the text of a block is written anew."""

import logging
import re
from collections.abc import Callable
from functools import partial
from itertools import accumulate, pairwise, product
from typing import Any, NamedTuple

from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token
from mdit_py_plugins.dollarmath import dollarmath_plugin
from mdit_py_plugins.footnote import footnote_plugin

from heedful.pipeline.inference.documents.document import Document, Piece, Segment, spelled
from heedful.pipeline.inference.documents.html import Flow
from heedful.pipeline.inference.texts.protected import BLOCK, Kind

log = logging.getLogger(__name__)

_FRONT_MATTER = re.compile(r"(?s)(---|\+\+\+)[ \t\r]*\n(?=\S)(.*?\n)??(\1|\.\.\.)[ \t\r]*(\n|$)")
# A task's box, an alert, an admonition's fence, a definition and a heading's id look like text.
_FRAME = re.compile(r"(?m)^\[[ xX]\] |^\[!\w+\]\n|(^|\n)(:::|!!! ).*\n?|\n: |\{#[\w-]+\}$")
_SPECIAL = re.compile(r"[\\`*_\[\]<>~$#{}|]")
_CELLS = ("td", "th")
_EMPHASES = (["*"], ["**"], ["_"], ["__"], ["~~"])
_KINDS = {"hardbreak": BLOCK, "frame": BLOCK, "footnote_ref": "", "text_special": ""}  # of points

_escape = partial(re.compile(r"[\\`*_\[\]<>~$#&]|^[-+=]|(?<=\d)[.)](?!\S)").sub, r"\\\g<0>")


class _Edit(NamedTuple):
    start: int
    end: int
    line_break: str  # with the marks of the quotes and lists that it lies in
    segments: list[Segment]
    before: str  # as they were spelled, untranslated
    token: Token
    parent: Token


class Markdown(Document):
    def read(self) -> None:
        self._source = source = re.sub(r"\r(?!\n)", "\n", self.read_text()).replace("\0", "\ufffd")
        self._parser, self._env, flow = _parser(), dict[str, Any](), Flow(self)
        matter = found[0] if (found := _FRONT_MATTER.match(source)) else ""
        tokens = self._parser.parse("\n" * matter.count("\n") + source[len(matter) :], self._env)
        lines, end, self._edits = source.split("\n"), 0, []
        starts = [0, *accumulate(len(line) + 1 for line in lines)]
        for parent, token in pairwise([Token("", "", 0), *tokens]):
            if token.type not in ("inline", "html_block") or not token.map or not token.content:
                continue
            own = token.content.rstrip("\n").split("\n")
            first, last, marks = token.map[0], token.map[0] + len(own) - 1, ""
            if parent.tag in _CELLS:
                start = source.index(cell := own[0].replace("|", "\\|"), max(end, starts[first]))
                end = start + len(cell)
            else:  # marks stand before a line's text, and a tab may have become spaces
                start = starts[first] + lines[first].rindex(own[0].strip())
                column = lines[last].rindex(own[-1].strip())
                end = starts[last] + column + len(own[-1].strip())
                marks = lines[last][: max(0, column - len(own[-1]) + len(own[-1].lstrip()))]
            line_break = ("\r\n" if lines[first].endswith("\r") else "\n") + marks
            segments = self._segments(token, flow, first + 1)
            before = "".join(map(str, segments))
            self._edits.append(_Edit(start, end, line_break, segments, before, token, parent))

    def written(self) -> str:
        parts, done = list[str](), 0
        for edit in self._edits:
            if (text := "".join(map(str, edit.segments))) != edit.before:
                text = self._valid(edit) if edit.token.type == "inline" else text
                parts += self._source[done : edit.start], text.replace("\n", edit.line_break)
                done = edit.end
        return "".join([*parts, self._source[done:]])

    def _segments(self, token: Token, flow: Flow, line: int) -> list[Segment]:
        if token.type == "inline":
            flow.open.append(BLOCK)  # so that a stray <code> ends with it
            self._add(token.children or [], flow, line)
            flow.close(BLOCK)
            return [self.segment(flow.taken(), line)]
        segments = []  # a tag that makes a block by standing alone on its line must go on doing so
        for part in re.split(r"\A(<[^<>]*>\s*\n)", token.content.strip()):
            flow.add_html(part, line)
            segments += flow.blocks()
        return segments

    def _add(self, tokens: list[Token], flow: Flow, line: int) -> None:
        for token in tokens:
            source = token.meta.get("source", token.markup)
            if token.type == "html_inline":
                flow.add_html(token.content, line)
            elif token.type == "softbreak":
                flow.add(Piece(" ", ["\n"]), line)
            elif token.type == "text":
                flow.add(Piece(token.content, [token.content]), line)
            elif token.type == "text_special" and not _SPECIAL.match(token.content):
                flow.add(Piece(token.content.replace("\n", " "), [source]), line)
            elif token.type == "image":
                self._add(token.children or [], inner := Flow(self), line)
                alt = self.segment(inner.taken(), line, _escape)
                flow.add(Piece("", ["![", alt, source], Kind.POINT), line)
            elif token.nesting:
                kind = Kind.OPENING if token.nesting > 0 else Kind.CLOSING
                flow.add(Piece(token.tag, [source], kind), line)
            else:
                kind = Kind.POINT if token.type in _KINDS else Kind.WORD
                flow.add(Piece(_KINDS.get(token.type, ""), [source], kind), line)

    def _valid(self, edit: _Edit) -> str:
        """The plainest spelling that has the source's elements."""
        (segment,), text, token, parent = edit[3:]
        is_paragraph = parent.tag == "p" or parent.markup in ("=", "-")
        render = self._parser.render if is_paragraph else self._parser.renderInline
        source = self._parser.renderer.render([token], self._parser.options, self._env)
        wanted = _elements(f"<p>{source}</p>" if is_paragraph else source)
        for escape, pieces in product((str, _escape), (segment.pieces, _with_tags(segment.pieces))):
            if _elements(render(new := spelled(pieces, escape), self._env)) == wanted:
                text = new
                break
        else:
            log.warning(f"{self.path}, line {segment.line:,} is left as is, to keep its markup.")
        return text.replace("|", "\\|") if parent.tag in _CELLS else text


def _elements(html: str) -> list[str]:
    return sorted(re.findall(r"</?[\w!?]+", html))


def _with_tags(pieces: list[Piece]) -> list[Piece]:
    """A mark of emphasis counts only beside certain characters, and a tag anywhere."""
    return [
        Piece(name, [f"<{name}>" if kind is Kind.OPENING else f"</{name}>"], kind)
        if kind and source in _EMPHASES
        else Piece(name, source, kind)
        for name, source, kind in pieces
    ]


def _parser() -> MarkdownIt:
    parser = MarkdownIt("commonmark", {"maxNesting": 100}).enable(["table", "strikethrough"])
    parser.use(footnote_plugin, inline=False, move_to_end=False).disable("text_join")
    parser.use(dollarmath_plugin, allow_space=False, allow_digits=False, double_inline=True)
    parser.inline.ruler.before("newline", "frame", _frame)
    ruler = parser.inline.ruler
    for name, rule in zip(ruler.get_active_rules(), ruler.getRules(""), strict=True):
        if name not in ("text", "emphasis", "strikethrough"):
            ruler.at(name, partial(_recording, rule))
    return parser


def _frame(state: StateInline, silent: bool) -> bool:
    if found := _FRAME.match(state.src, state.pos, state.posMax):
        if not silent:
            state.push("frame", "", 0)
        state.pos = found.end()
    return bool(found)


def _recording(rule: Callable[[StateInline, bool], bool], state: StateInline, silent: bool) -> bool:
    """The parser's tokens do not say how they were spelled, so each gets its `source` here."""
    start, count = state.pos, len(state.tokens)
    if not (matched := rule(state, silent)) or len(state.tokens) == count:
        return matched
    token, source = state.tokens[-1], state.src[start : state.pos]
    if token.markup == "autolink":
        state.tokens[-3:] = [token := Token("autolink", "", 0)]
        del state.tokens_meta[-2:]
    elif token.type in ("link_close", "image"):
        bracket = start + (token.type == "image")
        end = state.md.helpers.parseLinkLabel(state, bracket, False)
        source = state.src[end : state.pos]
        if source in ("]", "][]"):  # its text was its label too
            source = f"]{state.src[bracket : end + 1]}"
        for opening in (each for each in state.tokens[count:] if each.type == "link_open"):
            opening.markup = "["
    elif token.type == "hardbreak" and source[0] == "\n":
        source = "  \n"
    token.meta["source"] = source
    return True
