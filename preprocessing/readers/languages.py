"""Languages, as columns, files and `language=` name them."""

import re

from heedful.preprocessing.errors import InputError

_ISO_639_1 = """
    aa ab ae af ak am an ar as av ay az ba be bg bi bm bn bo br bs ca ce ch co cr cs cu cv cy da de
    dv dz ee el en eo es et eu fa ff fi fj fo fr fy ga gd gl gn gu gv ha he hi ho hr ht hu hy hz ia
    id ie ig ii ik io is it iu ja jv ka kg ki kj kk kl km kn ko kr ks ku kv kw ky la lb lg li ln lo
    lt lu lv mg mh mi mk ml mn mr ms mt my na nb nd ne ng nl nn no nr nv ny oc oj om or os pa pi pl
    ps pt qu rm rn ro ru rw sa sc sd se sg si sk sl sm sn so sq sr ss st su sv sw ta te tg th ti tk
    tl tn to tr ts tt tw ty ug uk ur uz ve vi vo wa wo xh yi yo za zh zu
"""
# These mark a header. All of the above would not do: id, is and mt head other columns.
_COMMON = """
    ar=arabic bg=bulgarian bn=bengali ca=catalan cs=czech da=danish de=deu=german=deutsch el=greek
    en=eng=english es=spa=spanish=español et=estonian fa=persian fi=finnish fr=fra=french=français
    he=hebrew hi=hindi hr=croatian hu=hungarian id=indonesian it=ita=italian ja=jpn=japanese
    ko=korean lt=lithuanian lv=latvian nl=dutch no=norwegian pl=polish pt=por=portuguese ro=romanian
    ru=rus=russian sk=slovak sl=slovenian sr=serbian sv=swedish sw=swahili ta=tamil th=thai
    tr=turkish uk=ukrainian ur=urdu vi=vietnamese zh=cmn=chinese=mandarin
"""
_CODES = frozenset(_ISO_639_1.split())
_CODE_OF = {name: entry[:2] for entry in _COMMON.split() for name in entry.split("=")}
del _CODE_OF["id"]
_TAG = re.compile(r"([a-z]{2,3})([-_][a-z0-9]{2,8})*")  # as in de-CH-1996


def common_language(name: str) -> str | None:
    """The code for `German`, `de-CH`, `text_de` or `translation.de`."""
    parts = re.split("[-_]", name.strip().casefold().rpartition(".")[2])
    candidates = parts[:1] if "-" in name and "_" not in name else parts
    return next((_CODE_OF[part] for part in candidates if part in _CODE_OF), None)


def language_of(name: str) -> str | None:
    """As `common_language`, and for the code of any other."""
    tag = _TAG.fullmatch(name.strip().casefold().rpartition(".")[2])
    return common_language(name) or (tag[1] if tag and tag[1] in _CODES else None)


def is_language_name(name: str) -> bool:
    """`English` is, and no code is: `No` and `It` are words too."""
    return len(name.strip()) > 3 and name.strip().casefold() in _CODE_OF


def language_code(language: str) -> str:
    """The code that `language=` stands for, without its region."""
    tag = _TAG.fullmatch(language.casefold())
    code = tag[1] if tag else language.casefold()
    if code in _CODE_OF or code in _CODES or (tag and len(code) == 3):
        return _CODE_OF.get(code, code)
    raise InputError(f"language={language} is unknown. Give an ISO 639 code, such as de or zh.")
