"""Vocabularies made elsewhere: a file, a folder that holds one, or a BERT on the Hub."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.hub_models import may_be_on_hub, model_file
from heedful.preprocessing.readers.lines import read_raw_lines
from heedful.preprocessing.tokenization.template import BERT_SPECIALS, Template
from heedful.preprocessing.tokenization.vocabulary import (
    TARGET_TOKENIZER_FILE,
    TOKENIZER_FILE,
    Vocabulary,
)

ENTRIES_FILE = "vocab.txt"
RULES_FILE = "tokenizer_config.json"
_ADDED_FILE = "added_tokens.json"
_WORDPIECE_CLASSES = [
    f"{model}Tokenizer{speed}"
    for model in ("Bert", "DistilBert", "Electra")
    for speed in ("", "Fast")
]


def import_vocabulary(
    name: str | Path, *, lowercase: bool | None = None, strip_accents: bool | None = None
) -> Vocabulary:
    """The vocabulary that `vocabulary=` names. It keeps its own rules.

    Only a vocab.txt with no tokenizer_config.json beside it takes the two options.
    """
    file = _locate(str(name))
    rules = _read_rules(file.with_name(RULES_FILE))
    if file.suffix.lower() == ".json":
        vocabulary = Vocabulary.load(file)
        if isinstance(vocabulary.tokenizer.normalizer, normalizers.BertNormalizer):
            _apply_rules(vocabulary.tokenizer.normalizer, rules)
    else:
        if (kind := rules.get("tokenizer_class") or "BertTokenizer") not in _WORDPIECE_CLASSES:
            raise InputError(f"{name} splits text with a {kind}, and only BERT's own is supported.")
        entries = _read_entries(file)
        cased = any(entry != entry.lower() for entry in entries if entry.isalpha())
        tokenizer = bert_tokenizer(
            entries,
            lowercase=not cased if lowercase is None else lowercase,
            strip_accents=strip_accents,
        )
        _apply_rules(tokenizer.normalizer, rules)
        added = _read_rules(file.with_name(_ADDED_FILE))
        tokenizer.add_tokens(sorted(added.keys() - set(entries), key=added.__getitem__))
        if moved := [token for token, id_ in added.items() if tokenizer.token_to_id(token) != id_]:
            raise InputError(
                f"{file.with_name(_ADDED_FILE)} gives {moved[0]!r} an id that does not follow on "
                f"from those of {file}."
            )
        vocabulary = Vocabulary(tokenizer, str(file))
    for option, asked in (("lowercase", lowercase), ("strip_accents", strip_accents)):
        if asked is not None and asked != getattr(vocabulary, option):
            raise InputError(
                f"{option}={str(asked).lower()} contradicts the rules that {name} was made with. "
                f"Leave {option}= out, or train a new vocabulary."
            )
    return vocabulary


def import_target_vocabulary(name: str) -> Vocabulary | None:
    """The separate target vocabulary that comes along with a folder, if it has one."""
    for folder in (Path(name).expanduser(), Path(name).expanduser() / "model"):
        if (folder / TARGET_TOKENIZER_FILE).is_file():
            return Vocabulary.load(folder / TARGET_TOKENIZER_FILE)
    return None


def bert_tokenizer(
    entries: Iterable[str], *, lowercase: bool, strip_accents: bool | None
) -> Tokenizer:
    """BERT's tokenizer over these entries. `strip_accents=None` follows `lowercase`."""
    ids = {entry: id_ for id_, entry in enumerate(entries)}
    tokenizer = Tokenizer(models.WordPiece(ids, unk_token=BERT_SPECIALS.unk))
    tokenizer.normalizer = normalizers.BertNormalizer(
        lowercase=lowercase, strip_accents=strip_accents
    )
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = _post_processor(BERT_SPECIALS.template, ids)
    tokenizer.decoder = decoders.WordPiece()
    tokenizer.add_special_tokens(BERT_SPECIALS.all)
    return tokenizer


def _post_processor(template: Template[str], ids: dict[str, int]) -> processors.TemplateProcessing:
    """The template for other tools, which read it from tokenizer.json."""
    single, pair = (
        [
            f"{token}:{segment}"
            for token, segment in zip(each, template.segment_ids(each), strict=True)
        ]
        for each in (template.frame(["$A"]), template.frame(["$A"], ["$B"]))
    )
    specials = [(token, ids[token]) for token in dict.fromkeys(template.frame([], []))]
    return processors.TemplateProcessing(single=single, pair=pair, special_tokens=specials)


def _locate(name: str) -> Path:
    path = Path(name).expanduser()
    if path.is_file():
        return path
    if path.is_dir():
        for folder in (path, path / "model"):
            for file in (folder / TOKENIZER_FILE, folder / ENTRIES_FILE):
                if file.is_file():
                    return file
        raise InputError(f"The folder {name} holds no {TOKENIZER_FILE} and no {ENTRIES_FILE}.")
    if not may_be_on_hub(name):
        raise InputError(f"There is no vocabulary at '{name}'. Check the path.")
    fetched = model_file(name, TOKENIZER_FILE, ENTRIES_FILE)
    if fetched is None:
        raise InputError(
            f"There is no vocabulary at '{name}', and none could be fetched from the Hub under "
            "that name. Check the name and the connection."
        )
    model_file(name, RULES_FILE)  # these land beside the vocabulary
    if fetched.name == ENTRIES_FILE:
        model_file(name, _ADDED_FILE)
    return fetched


def _read_entries(file: Path) -> list[str]:
    """The entries of a vocab.txt. An entry's id is its line, so no line may be skipped."""
    entries = [line.rstrip("\r\n") for line in read_raw_lines(file)]
    while entries and not entries[-1]:
        entries.pop()
    lines: dict[str, int] = {}
    for number, entry in enumerate(entries, 1):
        if not entry.strip(" \t"):
            raise InputError(f"{file}, line {number:,} is blank. Each line must hold one token.")
        if (first := lines.setdefault(entry.strip(" \t"), number)) != number:
            raise InputError(
                f"{file}, line {number:,} repeats the token {entry!r} of line {first:,}. "
                "Each token must have one id."
            )
    if missing := [token for token in BERT_SPECIALS.all if token not in lines]:
        raise InputError(f"{file} lacks the special tokens {' '.join(missing)}.")
    return list(lines)


def _read_rules(file: Path) -> dict[str, Any]:
    if not file.is_file():
        return {}
    try:
        return dict(json.loads(file.read_text(encoding="utf-8-sig")))
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"Cannot read {file} as a JSON object: {error}") from error


def _apply_rules(normalizer: normalizers.BertNormalizer, rules: dict[str, Any]) -> None:
    """As in transformers, tokenizer_config.json has the last word."""
    normalizer.lowercase = bool(rules.get("do_lower_case", normalizer.lowercase))
    normalizer.strip_accents = rules.get("strip_accents", normalizer.strip_accents)
    normalizer.handle_chinese_chars = bool(
        rules.get("tokenize_chinese_chars", normalizer.handle_chinese_chars)
    )
