"""Which target file goes with each source file: the one whose name differs in the same way."""

import logging
import re
from pathlib import Path

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.files import COMPRESSION_SUFFIXES, find_files
from heedful.preprocessing.readers.languages import language_of

log = logging.getLogger(__name__)

_SIDES = {"source", "src", "target", "tgt", "trg", "ref"}


def pair_files(source: str, target: str) -> list[tuple[Path, Path]]:
    """In the order of the sources."""
    sources, targets = find_files(source), find_files(target)
    (ours, shared), (theirs, also_shared) = _keyed(sources), _keyed(targets)
    if ours.keys() != theirs.keys():
        lone = [str((ours | theirs)[key]) for key in sorted(ours.keys() ^ theirs.keys())]
        raise InputError(
            f"{source} names {len(sources):,} files and {target} names {len(targets):,}, and they "
            f"do not pair up by name: see {', '.join(lone[:6])}. Each source file needs one target "
            "file whose name differs only in the language, as news.en and news.de do."
        )
    pairs = [(file, theirs[key]) for key, file in ours.items()]
    unexplained = (shared ^ also_shared) - {*_words(source), *_words(target), *_SIDES}
    if not all(map(language_of, unexplained)):
        log.warning("%s is paired with %s, though their names differ.", *pairs[0])
    return pairs


def file_languages(source: Path, target: Path) -> list[str] | None:
    """By the last part in which the two names differ."""
    parts = zip(_words(str(source))[::-1], _words(str(target))[::-1], strict=False)
    one, other = next((map(language_of, pair) for pair in parts if len(set(pair)) == 2), ("", ""))
    return [one, other] if one and other else None


def _keyed(files: list[Path]) -> tuple[dict[tuple[str, ...], Path], set[str]]:
    """Each file under the words that tell it from the others, and the words that all share."""
    names = [_words(str(file)) for file in files]
    shared = set(names[0]).intersection(*names)
    keyed: dict[tuple[str, ...], Path] = {}
    for file, words in zip(files, names, strict=True):
        key = tuple(dict.fromkeys(word for word in words if word not in shared))
        while key in keyed:  # as 1-2 and 2-1 beside 1-1
            key += ("",)
        keyed[key] = file
    return keyed, shared


def _words(name: str) -> list[str]:
    path = Path(name).expanduser()
    bare = path.with_suffix("") if path.suffix in COMPRESSION_SUFFIXES else path
    return [word.lstrip("0") for word in re.findall(r"\d+|[^\W\d_]+", str(bare).casefold())]
