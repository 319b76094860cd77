"""Vocabularies made elsewhere: a file, a folder that holds one, or a model on the Hub."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.hub_models import HubFiles, ModelFiles
from heedful.preprocessing.readers.languages import languages_in
from heedful.preprocessing.readers.lines import read_raw_lines
from heedful.preprocessing.tokenization import modernbert, roberta
from heedful.preprocessing.tokenization.added_tokens import with_added_tokens
from heedful.preprocessing.tokenization.families import family_named_by, positions_named_by
from heedful.preprocessing.tokenization.loading import load_vocabulary
from heedful.preprocessing.tokenization.marian import (
    MODEL_TYPE,
    SPLITTER_FILES,
    MarianVocabulary,
    marian_languages,
    marian_vocabularies,
)
from heedful.preprocessing.tokenization.template import BERT_SPECIALS, Template
from heedful.preprocessing.tokenization.vocabulary import (
    TARGET_TOKENIZER_FILE,
    TOKENIZER_FILE,
    Vocabulary,
)

ENTRIES_FILE = "vocab.txt"
RULES_FILE = "tokenizer_config.json"
WEIGHT_FILES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
_CONFIG_FILE = "config.json"
_MANIFEST_FILE = "manifest.json"  # of a prepared folder
_VOCABULARY_FILES = (TOKENIZER_FILE, ENTRIES_FILE, roberta.PIECES_FILE)
_ADDED_FILE = "added_tokens.json"
_SPECIALS_FILE = "special_tokens_map.json"
_WORDPIECE_CLASSES = [
    f"{model}Tokenizer{speed}"
    for model in ("Bert", "DistilBert", "Electra")
    for speed in ("", "Fast")
]


def import_vocabularies(
    name: str | Path, *, lowercase: bool | None = None, strip_accents: bool | None = None
) -> list[Vocabulary]:
    """What `vocabulary=` names, and the separate target vocabulary of a model that has one.

    Each keeps its own rules. Only a vocab.txt with no tokenizer_config.json takes the two options.
    """
    path = Path(name).expanduser()
    if path.is_file():
        found = [_read(path, ModelFiles(path.parent), lowercase, strip_accents, of_model=False)]
    else:
        files = _locate(str(name))
        config = read_rules(files.optional(_CONFIG_FILE).get(_CONFIG_FILE))
        found = _of_model(files, config, lowercase, strip_accents)
        found[0].languages = _languages(files, config)
        is_model = bool(config) and (found[0].is_bert or found[0].languages is not None)
        if is_model and isinstance(files, HubFiles):
            found[0].checkpoint = str(name)
        elif is_model and files.optional(*WEIGHT_FILES):
            found[0].checkpoint = str(path.resolve())
    if len(found) == 1 and isinstance(found[0], MarianVocabulary):
        raise InputError(f"{name} is one side of a Marian vocabulary. Give the folder with both.")
    for option, asked in (("lowercase", lowercase), ("strip_accents", strip_accents)):
        if asked is not None and asked != getattr(found[0], option):
            raise InputError(
                f"{option}={str(asked).lower()} contradicts the rules that {name} was made with. "
                f"Leave {option}= out, or train a new vocabulary."
            )
    return found


def vocabulary_of(files: ModelFiles) -> Vocabulary:
    return _read(files.first(*_VOCABULARY_FILES), files, None, None, of_model=True)


def marian_of(files: ModelFiles) -> list[MarianVocabulary]:
    rules = read_rules(files.optional(RULES_FILE).get(RULES_FILE))
    older = {} if "added_tokens_decoder" in rules else files.optional(_ADDED_FILE)
    return marian_vocabularies(files, rules, read_rules(older.get(_ADDED_FILE)))


def _of_model(
    files: ModelFiles, config: dict[str, Any], lowercase: bool | None, strip_accents: bool | None
) -> list[Vocabulary]:
    if config.get("model_type") == MODEL_TYPE:
        return [*marian_of(files)]
    family = family_named_by(files.name, config)
    found = [_read(files.first(*_VOCABULARY_FILES), files, lowercase, strip_accents, of_model=True)]
    found[0].family, found[0].positions = family, positions_named_by(config, found[0].pad_id)
    if not (isinstance(files, HubFiles) and found[0].is_bert):  # which is spared the request
        for target in files.optional(TARGET_TOKENIZER_FILE).values():
            found.append(with_added_tokens(load_vocabulary(target), {}, {}, str(target)))
    return found


def _languages(files: ModelFiles, config: dict[str, Any]) -> list[str] | None:
    """Of source and target. None for what is neither a translator nor a folder of pairs."""
    if config.get("model_type") == MODEL_TYPE:
        return marian_languages(read_rules(files.optional(RULES_FILE).get(RULES_FILE)))
    described = config
    if not config and not isinstance(files, HubFiles):
        described = read_rules(files.optional(_MANIFEST_FILE).get(_MANIFEST_FILE))
    if described.get("task") != "translation":
        return None
    return languages_in(described.get("info", {}))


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


def _locate(name: str) -> ModelFiles:
    path = Path(name).expanduser()
    if not path.is_dir():
        return HubFiles(name, "vocabulary")
    for files in map(ModelFiles, (path, path / "model")):
        if files.optional(*_VOCABULARY_FILES, *SPLITTER_FILES):
            return files
    family_named_by(name, read_rules(ModelFiles(path).optional(_CONFIG_FILE).get(_CONFIG_FILE)))
    raise InputError(f"The folder {name} holds no {TOKENIZER_FILE} and no {ENTRIES_FILE}.")


def _read(
    file: Path,
    files: ModelFiles,
    lowercase: bool | None,
    strip_accents: bool | None,
    *,
    of_model: bool,
) -> Vocabulary:
    is_pieces = of_model and file.name == roberta.PIECES_FILE
    is_json = file.suffix.lower() == ".json" and not is_pieces
    beside = files.optional(RULES_FILE, *(() if is_json else (_ADDED_FILE, _SPECIALS_FILE)))
    rules = read_rules(beside.get(RULES_FILE))
    if "added_tokens_decoder" not in rules:  # transformers before 4.34
        rules |= read_rules(beside.get(_SPECIALS_FILE))
    if is_json:
        vocabulary = _without_gaps(load_vocabulary(file), file)
    elif is_pieces:
        if not roberta.is_named_by(rules):
            raise InputError(
                f"{files.name} splits text with a {rules['tokenizer_class']}, and only RoBERTa's "
                f"own can be read from a {file.name}."
            )
        merges = files.first(roberta.MERGES_FILE)
        vocabulary = Vocabulary(roberta.byte_level_tokenizer(file, merges), str(file))
    else:
        if (kind := rules.get("tokenizer_class") or "BertTokenizer") not in _WORDPIECE_CLASSES:
            raise InputError(
                f"{files.name} splits text with a {kind}, and only BERT's own is supported."
            )
        entries = _read_entries(file, of_model)
        if lowercase is None:
            lowercase = all(entry == entry.lower() for entry in entries if entry.isalpha())
        tokenizer = bert_tokenizer(entries, lowercase=lowercase, strip_accents=strip_accents)
        vocabulary = Vocabulary(tokenizer, str(file))
    try:
        if isinstance(vocabulary.tokenizer.normalizer, normalizers.BertNormalizer):
            _apply_rules(vocabulary.tokenizer.normalizer, rules)
        if vocabulary.is_roberta:
            roberta.adapt(vocabulary, rules, files.name)
        elif vocabulary.is_byte_level and of_model:
            config = read_rules(files.optional(_CONFIG_FILE).get(_CONFIG_FILE))
            modernbert.adapt(vocabulary.tokenizer, config, rules)
        return with_added_tokens(vocabulary, rules, read_rules(beside.get(_ADDED_FILE)), files.name)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(
            f"The {' or '.join(beside) or file.name} of {files.name} is damaged ({error}). "
            "Restore it."
        ) from error


def _read_entries(file: Path, of_model: bool) -> list[str]:
    """The entries of a vocab.txt. An entry's id is its line, so no line may be skipped.

    In a model the ids are settled, and as in transformers a repeated entry has its last.
    """
    entries = [line.rstrip("\r\n") for line in read_raw_lines(file)]
    while entries and not entries[-1]:
        entries.pop()
    ids: dict[str, int] = {}
    for id_, entry in enumerate(entry.strip(" \t") for entry in entries):
        if not entry and not of_model:
            raise InputError(f"{file}, line {id_ + 1:,} is blank. Each line must hold one token.")
        if entry in ids and not of_model:
            raise InputError(
                f"{file}, line {id_ + 1:,} repeats the token {entry!r} of line {ids[entry] + 1:,}. "
                "Each token must have one id."
            )
        ids[entry] = id_
    if missing := [token for token in BERT_SPECIALS.all if token not in ids]:
        raise InputError(f"{file} lacks the special tokens {' '.join(missing)}.")
    return _in_order(ids)


def _without_gaps(vocabulary: Vocabulary, file: Path) -> Vocabulary:
    """A tokenizer.json that was made from a vocab.txt has a gap for each repeated entry."""
    if not isinstance(vocabulary.tokenizer.model, models.WordPiece):
        return vocabulary
    ids = vocabulary.tokenizer.get_vocab(with_added_tokens=False)
    gaps = max(ids.values(), default=0) + 1 - len(ids)
    if gaps <= 0:
        return vocabulary
    if gaps > len(ids):
        raise InputError(f"{file} is damaged: {gaps:,} of its ids have no token. Restore it.")
    description = json.loads(file.read_text(encoding="utf-8-sig"))
    description["model"]["vocab"] = {entry: id_ for id_, entry in enumerate(_in_order(ids))}
    return Vocabulary(Tokenizer.from_str(json.dumps(description)), str(file))


def _in_order(ids: dict[str, int]) -> list[str]:
    """An id without an entry gets one with a space in it, which no word can match."""
    entries = {id_: entry for entry, id_ in ids.items()}
    return [entries.get(id_) or f"[unused {id_}]" for id_ in range(max(entries) + 1)]


def read_rules(file: Path | None) -> dict[str, Any]:
    if file is None:
        return {}
    try:
        return dict(json.loads(file.read_text(encoding="utf-8-sig")))
    except (OSError, ValueError, TypeError, RecursionError) as error:
        raise InputError(f"Cannot read {file} as a JSON object: {error}") from error


def _apply_rules(normalizer: normalizers.BertNormalizer, rules: dict[str, Any]) -> None:
    """As in transformers, tokenizer_config.json has the last word."""
    normalizer.lowercase = bool(rules.get("do_lower_case", normalizer.lowercase))
    normalizer.strip_accents = rules.get("strip_accents", normalizer.strip_accents)
    normalizer.handle_chinese_chars = bool(
        rules.get("tokenize_chinese_chars", normalizer.handle_chinese_chars)
    )
