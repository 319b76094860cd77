"""Which target file goes with each source file: the one whose name differs in the same way."""

import logging
import operator
import re
from collections import Counter
from functools import reduce
from os.path import commonprefix
from pathlib import Path

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.files import COMPRESSION_SUFFIXES, find_files
from heedful.preprocessing.readers.languages import language_of

log = logging.getLogger(__name__)

_SIDES = {"source", "src", "target", "tgt", "trg", "ref"}


def pair_files(source: str, target: str) -> list[tuple[Path, Path]]:
    """In the order of the sources."""
    sources, targets = find_files(source), find_files(target)
    # By whole words, or else by letters: the language may stand inside a word, as in newsEN.txt.
    ours, theirs = min(
        (
            (_keyed(sources, by_letters), _keyed(targets, by_letters))
            for by_letters in (False, True)
        ),
        key=lambda sides: len(sides[0].keys() ^ sides[1].keys()),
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
    if not all(map(language_of, unexplained)):
        log.warning("%s is paired with %s, though their names differ.", *pairs[0])
    return pairs


def file_languages(source: Path, target: Path) -> list[str] | None:
    """By the last part in which the two names differ."""
    parts = zip(_words(_bare(source))[::-1], _words(_bare(target))[::-1], strict=False)
    one, other = next((map(language_of, pair) for pair in parts if len(set(pair)) == 2), ("", ""))
    return [one, other] if one and other else None


def _keyed(files: list[Path], by_letters: bool) -> dict[tuple[str, ...], Path]:
    """Each file under the words that tell it from the others."""
    names = list(map(_bare, files))
    for _ in ("end", "start") if by_letters else ():
        backwards = [name[::-1] for name in names]
        common = len(commonprefix(backwards))  # noqa: RUF071
        names = [name[common:] for name in backwards]
    shared = _shared(names)  # the language may stand between two parts that vary
    keyed: dict[tuple[str, ...], Path] = {}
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
