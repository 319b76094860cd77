"""The tokenizers of RoBERTa, which is byte-level BPE, and of XLM-R, which is SentencePiece."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, pre_tokenizers, processors

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.tokenization.modernbert import FOR_WORDS
from heedful.preprocessing.tokenization.template import ROBERTA_SPECIALS
from heedful.preprocessing.tokenization.vocabulary import Vocabulary

PIECES_FILE, MERGES_FILE = "vocab.json", "merges.txt"

_CLASSES = ("Roberta", "XLMRoberta")
_OPENS_A_SPECIAL = "<(?=(?:/?s|pad|unk|mask)>)"


def byte_level_tokenizer(pieces: Path, merges: Path) -> Tokenizer:
    """For a model from before tokenizer.json."""
    try:
        model = models.BPE.from_file(
            str(pieces), str(merges), continuing_subword_prefix="", end_of_word_suffix=""
        )
    except Exception as error:  # tokenizers raises nothing more exact
        raise InputError(f"Cannot read {pieces} and {merges.name} as BPE: {error}") from error
    tokenizer = Tokenizer(model)
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    present = [token for token in ROBERTA_SPECIALS.all if tokenizer.token_to_id(token) is not None]
    tokenizer.add_special_tokens(
        [AddedToken(token, lstrip=token == ROBERTA_SPECIALS.mask) for token in present]
    )
    return tokenizer


def is_named_by(rules: Mapping[str, Any]) -> bool:
    """Whether transformers takes RoBERTa's or XLM-R's own class for this tokenizer_config.json."""
    return str(rules.get("tokenizer_class") or _CLASSES[0]).startswith(_CLASSES)


def adapt(vocabulary: Vocabulary, rules: Mapping[str, Any], name: str) -> None:
    """Make a newly read tokenizer split and frame as in transformers, and keep text as text."""
    tokenizer = vocabulary.tokenizer
    splitter = tokenizer.pre_tokenizer
    if isinstance(splitter, pre_tokenizers.ByteLevel) and FOR_WORDS not in rules:
        splitter.add_prefix_space = bool(rules.get("add_prefix_space", splitter.add_prefix_space))
    if not _frames_as_roberta(vocabulary):
        if not is_named_by(rules):
            raise InputError(
                f"{name} has RoBERTa's special tokens, but does not frame a pair as "
                "<s> A </s></s> B </s>. Only that and BERT's framing are supported."
            )
        tokenizer.post_processor = processors.RobertaProcessing(
            (ROBERTA_SPECIALS.end, vocabulary.end_id),
            (ROBERTA_SPECIALS.start, vocabulary.start_id),
            add_prefix_space=False,
        )
    if isinstance(tokenizer.model, models.Unigram):
        _divide_spelled_specials(tokenizer)


def _frames_as_roberta(vocabulary: Vocabulary) -> bool:
    framed = vocabulary.tokenizer.encode("", "")
    return framed.ids == vocabulary.template.frame([], []) and not any(framed.type_ids)


def _divide_spelled_specials(tokenizer: Tokenizer) -> None:
    """Unigram has them among its pieces, so a `</s>` in a text would become the separator."""
    steps = [] if tokenizer.pre_tokenizer is None else [tokenizer.pre_tokenizer]
    if steps and json.dumps(_OPENS_A_SPECIAL).encode() in steps[0].__getstate__():
        return
    if steps and isinstance(steps[0], pre_tokenizers.Sequence):
        steps = list(steps[0])  # type: ignore[call-overload]
    divide = pre_tokenizers.Split(Regex(_OPENS_A_SPECIAL), "merged_with_previous")
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*steps, divide])
