"""Languages, as columns, files and `language=` name them."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from langcodes import Language, tag_is_valid

from heedful.preprocessing.errors import InputError

UNDETERMINED = "und"

# These mark a header. Not every code would do: id, is and mt head other columns.
_COMMON = """
    ar=arabic bg=bulgarian bn=bengali ca=catalan cs=czech da=danish de=deu=german=deutsch el=greek
    en=eng=english es=spa=spanish=español et=estonian fa=persian fi=finnish fr=fra=french=français
    he=hebrew hi=hindi hr=croatian hu=hungarian id=indonesian it=ita=italian ja=jpn=japanese
    ko=korean lt=lithuanian lv=latvian nl=dutch no=norwegian pl=polish pt=por=portuguese ro=romanian
    ru=rus=russian sk=slovak sl=slovenian sr=serbian sv=swedish sw=swahili ta=tamil th=thai
    tr=turkish uk=ukrainian ur=urdu vi=vietnamese zh=cmn=chinese=mandarin
"""
_CODE_OF = {name: entry[:2] for entry in _COMMON.split() for name in entry.split("=")}
del _CODE_OF["id"]
_TAG = re.compile(r"([a-z]{2,3})([-_][a-z0-9]{2,8})*(@[a-z]+)?")  # as de-CH-1996 or sr@latin
_WITH_SCRIPT = re.compile(r"(?:^|_)([a-z]{3})[-_][A-Z][a-z]{3}$")  # as in sentence_ceb_Latn


@lru_cache(1_024)
def code_of(tag: str) -> str | None:
    """For a text that is known to be a code: `zh` for zho, cmn or zh-TW, and `ceb` for ceb."""
    parts = _TAG.fullmatch(tag.strip().casefold())
    if parts is None or parts[1] == "in" or not (found := Language.get(parts[1])).is_valid():
        return None  # `in` once stood for Indonesian
    code = found.prefer_macrolanguage().language
    return "tl" if code == "fil" else code


@lru_cache(1_024)
def script_of(tag: str) -> str | None:
    """The one that it names or implies, as zh-TW does."""
    tag = tag.replace("@latin", "-Latn").partition("@")[0]
    return Language.get(tag).maximize().script if tag_is_valid(tag) else None


def common_language(name: str) -> str | None:
    """The code for `German`, `de-CH`, `fin`, `text_de`, `translation.de` or `ceb_Latn`."""
    name = name.strip().rpartition(".")[2]
    if found := _WITH_SCRIPT.search(name[-20:]):
        return code_of(found[1])
    parts = re.split("[-_]", name.casefold())
    candidates = parts[:1] if "-" in name and "_" not in name else parts
    if common := next((_CODE_OF[part] for part in candidates if part in _CODE_OF), None):
        return common
    code = _short_code(name) if len(name) == 3 else None
    return code if code in _CODE_OF else None


def language_of(name: str) -> str | None:
    """As `common_language`, and for any other that has a code of two letters."""
    return common_language(name) or _short_code(name.strip().rpartition(".")[2])


def is_language_name(name: str) -> bool:
    """`English` is, and no code is: `No` and `It` are words too."""
    return len(name.strip()) > 3 and name.strip().casefold() in _CODE_OF


def is_long_code(name: str) -> bool:
    """As `fin` and `ceb_Latn` are, which only the library knows."""
    parts = re.split("[-_.]", name.strip().casefold())
    return not any(len(part) == 2 or part in _CODE_OF for part in parts)


def language_code(language: str) -> str:
    """The code that `language=` stands for, without its region."""
    if code := _CODE_OF.get(language.casefold()) or code_of(language):
        return code
    raise InputError(f"language={language} is unknown. Give an ISO 639 code, such as de or zh.")


def languages_in(info: Mapping[str, Any]) -> list[str]:
    """Of source and target, by the `info` of a model or a prepared folder. Empty if unknown."""
    return list(info.get("layout", {}).get("languages") or ())


def are_opposite(one: Sequence[str], other: Sequence[str]) -> bool:
    """As en to de and de to en. Where a side's language is not known, the other decides."""
    crossed = zip(one, reversed(other), strict=False)
    known = [ours == theirs for ours, theirs in crossed if UNDETERMINED not in (ours, theirs)]
    return bool(known) and all(known) and len({*one}) == len({*other}) == 2


def _short_code(name: str) -> str | None:
    """Most words of three letters are some language's code, as src, dev and new are."""
    code = code_of(name[:40])
    has_short = code and len(Language.get(name.casefold()[:3].strip("-_@")).language or "") == 2
    return code if has_short or code == "tl" else None
