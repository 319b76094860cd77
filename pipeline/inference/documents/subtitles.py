"""SRT and WebVTT. A sentence is translated as one, and spread over its lines and cues again.

pysubs2 reads the times. Its writer would lose numbers, settings and notes, so lines are replaced.
"""

import re
from html import escape, unescape
from itertools import accumulate, pairwise
from typing import NamedTuple

from pysubs2 import SSAEvent, SSAFile

from heedful.pipeline.inference.documents.document import Document, Piece, Segment
from heedful.pipeline.inference.texts.protected import UNSPACED, WIDE_MARKS, Kind
from heedful.pipeline.inference.texts.sentences import has_letters
from heedful.preprocessing.readers.lines import row_end

LONGEST_PAUSE = 2_000  # milliseconds within a sentence
MOST_LINES = 12  # of a sentence, for captions with no punctuation

_TAG = r"</?[A-Za-z\d][^<>]*>|\{\\[^{}]*\}"
_STYLE = r"(?:b|i|u|s|c|font|lang|ruby|rt)\b"
_PAIRED = re.compile(f"<(/?)({_STYLE})")
_EDGE = rf"(?:{_TAG}|[\s♪])"
_EDGES = re.compile(rf"((?:{_EDGE}|[-–—]|>>)*+)(.*?)((?<![\s♪]){_EDGE}*+)")
_FIRST_MARKS = re.compile(rf"((?:(?!</?{_STYLE}){_EDGE}|[-–—]|>>)*+)(.*?)((?<!\s)\s*+)")
_ENDS = re.compile(r"[.!?。！？؟।\])][\"'”’»“]*$")
_STARTS = re.compile(r"[-–—♪]|>>|<v\b")
_AFTER_A_WORD = re.compile(f"(?<= )|(?<=[{UNSPACED}{WIDE_MARKS}])(?=[{UNSPACED}])")


class _Line(NamedTuple):
    at: int
    cue: SSAEvent
    before: str  # styling, which stays with the line
    text: str
    after: str


class Subtitles(Document):
    def read(self) -> None:
        self._end = row_end(self.path, self.encoding)
        self._lines = self.read_text().split(self._end)
        runs: list[list[_Line]] = []
        for cue, numbers in self._cues():
            parted = [_parted(_EDGES, self._lines[at]) for at in numbers]
            if any(_PAIRED.search(text) for _, text, _ in parted):  # they belong to single words
                parted = [_parted(_FIRST_MARKS, self._lines[at]) for at in numbers]
            for at, parts in zip(numbers, parted, strict=True):
                if has_letters((line := _Line(at, cue, *parts)).text):
                    if not runs or not _goes_on(runs[-1], line):
                        runs.append([])
                    runs[-1].append(line)
        self._runs: list[tuple[list[_Line], Segment, str]] = []
        for run in runs:
            pieces = map(self._piece, re.split(f"({_TAG})", " ".join(line.text for line in run)))
            segment = self.segment(list(pieces), run[0].at + 1)
            self._runs.append((run, segment, segment.text))

    def written(self) -> str:
        lines = dict(enumerate(self._lines))
        for run, segment, source in self._runs:
            shown, last = "…", run[0]
            parts = _spread(self._words(segment), [len(line.text) for line in run])
            for line, text in zip(run, parts, strict=True) if segment.text != source else ():
                if text or line.cue is not last.cue or line is last:
                    shown, last = text or shown, line  # a cue with no words shows the last again
                    lines[line.at] = line.before + shown + line.after
                else:  # a blank line would end the cue
                    lines[last.at] = lines[last.at].rstrip() + line.before.strip() + line.after
                    del lines[line.at]
        return self._end.join(lines.values())

    def _cues(self) -> list[tuple[SSAEvent, list[int]]]:
        """Each with the indices of its lines of text."""
        cues: list[tuple[SSAEvent, list[int]]] = []
        within = ""
        for at, (line, following) in enumerate(pairwise([*self._lines, ""])):
            if "-->" in line:
                if not (events := SSAFile.from_string(line, format_=self.format).events):
                    self.refuse(at + 1, "the times are not as in 00:00:01.000 --> 00:00:02.500")
                cues.append((events[0], []))
                within = "cue"
            elif not line.strip():
                within = ""
            elif within == "cue":
                cues[-1][1].append(at)
            elif line.startswith(("WEBVTT", "NOTE", "STYLE", "REGION")):
                within = "other"
            elif not within and "-->" not in following:
                self.refuse(at + 1, "no times belong to this. Add them, or remove the blank line")
        return cues

    def _piece(self, part: str) -> Piece:
        if not re.fullmatch(_TAG, part):
            return Piece(unescape(part) if self.format == "vtt" else part)
        if tag := _PAIRED.match(part):
            return Piece(tag[2], part, Kind.CLOSING if tag[1] else Kind.OPENING)
        return Piece("", part, Kind.POINT)

    def _words(self, segment: Segment) -> list[str]:
        """What a pair of tags holds counts as one, because styling ends with its cue."""
        words, depth = [""], 0
        for text, source, kind in segment.pieces:
            depth += (kind is Kind.OPENING) - (kind is Kind.CLOSING)
            text = source or (escape(text, quote=False) if self.format == "vtt" else text)
            first, *rest = [text] if kind or depth > 0 else _AFTER_A_WORD.split(text)
            words[-1:] = words[-1] + first, *rest
        return list(filter(None, words))


def _parted(edges: re.Pattern[str], line: str) -> tuple[str, ...]:
    return found.groups() if (found := edges.fullmatch(line)) else (line, "", "")


def _goes_on(run: list[_Line], line: _Line) -> bool:
    last = run[-1]
    is_near = line.cue.start - last.cue.end <= LONGEST_PAUSE and len(run) < MOST_LINES
    is_new = _STARTS.search(line.before) or line.text[0] in "[("
    return is_near and not is_new and not _ENDS.search(re.sub(_TAG, "", last.text))


def _spread(words: list[str], sizes: list[int]) -> list[str]:
    """In proportion to the sizes, and each part with a word as long as there are any."""
    ends, cuts = [0, *accumulate(map(len, words))], [0]
    for index, size in enumerate(accumulate(sizes[:-1]), 1):
        low = min(cuts[-1] + 1, len(words))
        options = range(low, max(low, len(words) - len(sizes) + index) + 1)
        cuts.append(min(options, key=lambda cut: abs(ends[cut] - ends[-1] * size / sum(sizes))))
    return ["".join(words[start:end]).strip() for start, end in pairwise([*cuts, len(words)])]
