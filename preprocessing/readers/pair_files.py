"""Which target file goes with each source file: the one whose name differs in the same way."""

import logging
import operator
import re
from collections import Counter
from collections.abc import Iterator
from functools import reduce
from os.path import commonpath, commonprefix
from pathlib import Path

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.files import COMPRESSION_SUFFIXES, find_files
from heedful.preprocessing.readers.languages import language_of

log = logging.getLogger(__name__)

_SIDES = {"source", "src", "target", "tgt", "trg", "ref"}
_NUMBERED = "#"

Keyed = dict[tuple[str, ...], Path]


def pair_files(source: str, target: str) -> list[tuple[Path, Path]]:
    """In the order of the sources."""
    sources, targets = find_files(source), find_files(target)
    ours, theirs = min(
        _keyings(sources, targets), key=lambda sides: len(sides[0].keys() ^ sides[1].keys())
    )
    if ours.keys() != theirs.keys():
        lone = [str((ours | theirs)[key]) for key in sorted(ours.keys() ^ theirs.keys())]
        raise InputError(
            f"{source} names {len(sources):,} files and {target} names {len(targets):,}, and they "
            f"do not pair up by name: see {', '.join(lone[:6])}. Each source file needs one target "
            "file whose name differs only in the language, as news.en and news.de do."
        )
    pairs = [(file, theirs[key]) for key, file in ours.items()]
    one, other = (set(_shared(list(map(_bare, files)))) for files in (sources, targets))
    unexplained = (one ^ other) - {*_words(_bare(source)), *_words(_bare(target)), *_SIDES}
    by_number = any(key[:1] == (_NUMBERED,) for key in ours)
    if by_number or not all(map(language_of, unexplained)):
        log.warning("%s is paired with %s, though their names differ.", *pairs[0])
    return pairs


def file_languages(source: Path, target: Path) -> list[str] | None:
    """By the last part in which the two names differ."""
    parts = zip(_words(_bare(source))[::-1], _words(_bare(target))[::-1], strict=False)
    one, other = next((map(language_of, pair) for pair in parts if len(set(pair)) == 2), ("", ""))
    return [one, other] if one and other else None


def _keyings(sources: list[Path], targets: list[Path]) -> Iterator[tuple[Keyed, Keyed]]:
    """Ways to name the files so that partners are equal, the surest first."""
    names = (_words(_bare(file))[::-1] for file in (*sources, *targets))
    ending = len(commonprefix(list(names)))  # noqa: RUF071
    ours, theirs = (_without_language(files, ending) for files in (sources, targets))
    if (len(ours), len(theirs)) == (len(sources), len(targets)):
        yield ours, theirs
    for by_letters in False, True:  # the language may stand inside a word, as in newsEN.txt
        yield _keyed(sources, by_letters), _keyed(targets, by_letters)
    ours, theirs = (  # as chapters, whose titles are translated too
        {(_NUMBERED, *filter(str.isdigit, _words(file.name)[:1])): file for file in files}
        for files in (sources, targets)
    )
    if len(ours) == len(sources) == len(targets) and ours.keys() == theirs.keys():
        yield ours, theirs


def _without_language(files: list[Path], ending: int) -> Keyed:
    """Each file under the words of its name in order, but for a side, and a language at the end."""
    folder, keyed = commonpath([file.absolute().parent for file in files]), {}
    for file in files:
        words = _words(_bare(file.absolute().relative_to(folder)))[: -ending or None]
        words = words[:-1] if words and language_of(words[-1]) else words
        keyed[tuple(word for word in words if word not in _SIDES)] = file
    return keyed


def _keyed(files: list[Path], by_letters: bool) -> Keyed:
    """Each file under the words that tell it from the others."""
    names = list(map(_bare, files))
    for _ in ("end", "start") if by_letters else ():
        backwards = [name[::-1] for name in names]
        common = len(commonprefix(backwards))  # noqa: RUF071
        names = [name[common:] for name in backwards]
    shared = _shared(names)  # the language may stand between two parts that vary
    keyed: Keyed = {}
    for file, name in zip(files, names, strict=True):
        key = tuple(sorted((Counter(_words(name)) - shared).elements()))
        while key in keyed:  # as 2-1 beside 1-2
            key += ("",)
        keyed[key] = file
    return keyed


def _shared(names: list[str]) -> Counter[str]:
    return reduce(operator.and_, (Counter(_words(name)) for name in names))


def _bare(file: str | Path) -> str:
    path = Path(file).expanduser()
    return str(path.with_suffix("") if path.suffix in COMPRESSION_SUFFIXES else path).casefold()


def _words(name: str) -> list[str]:
    return [word.lstrip("0") or "0" for word in re.findall(r"\d+|[^\W\d_]+", name)]
