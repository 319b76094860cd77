"""A BERT of ours as a folder that transformers loads."""

import json
from pathlib import Path
from typing import Any

from safetensors.torch import save
from tokenizers import normalizers
from torch import Tensor

from heedful.pipeline.interchange.huggingface_import import OUR_KEY
from heedful.pipeline.interchange.huggingface_names import FIXED, SETTINGS, their_name
from heedful.pipeline.model import Model
from heedful.preprocessing.storage.writing import replacing, write_text
from heedful.preprocessing.tokenization.vocabulary import TOKENIZER_FILE

_SPECIAL_KEYS = ("pad_token", "unk_token", "cls_token", "sep_token", "mask_token")


def export_huggingface(model: Model, out: Path) -> None:
    config = describe(model)
    with replacing(out / "model.safetensors") as partial:
        partial.write_bytes(save(_tensors(model), metadata={"format": "pt"}))
    write_tokenizer(model, out)
    write_json(out / "config.json", config)


def describe(model: Model) -> dict[str, Any]:
    """The content of config.json."""
    encoder = model.head.bert.config
    config = {
        "model_type": "bert",
        **model.head.huggingface_config(model.labels),
        **{theirs: getattr(encoder, ours) for ours, (theirs, _) in SETTINGS.items()},
        **FIXED,
        "attention_probs_dropout_prob": encoder.dropout,
        "pad_token_id": model.vocabulary.pad_id,
    }
    return config | {OUR_KEY: {model.task: model.settings}}


def write_tokenizer(model: Model, out: Path) -> None:
    with replacing(out / TOKENIZER_FILE) as partial:
        model.vocabulary.save(partial)
    # BertTokenizer builds its normaliser anew, which would lose the NFC step of one trained here.
    rules: dict[str, Any] = {"tokenizer_class": "PreTrainedTokenizerFast"}
    normalizer = model.vocabulary.tokenizer.normalizer
    if isinstance(normalizer, normalizers.BertNormalizer):
        rules = {
            "tokenizer_class": "BertTokenizer",
            "do_lower_case": normalizer.lowercase,
            "strip_accents": normalizer.strip_accents,
            "tokenize_chinese_chars": normalizer.handle_chinese_chars,
        }
    inputs = {
        "model_max_length": model.max_length,
        "model_input_names": ["input_ids", "token_type_ids", "attention_mask"],
    }
    specials = dict(zip(_SPECIAL_KEYS, model.vocabulary.specials.all, strict=True))
    write_json(out / "tokenizer_config.json", rules | inputs | specials)


def write_json(path: Path, value: object) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")


def _tensors(model: Model) -> dict[str, Tensor]:
    named = model.head.huggingface_weights().items()
    return {their_name(name, model.head): w.detach().cpu().contiguous() for name, w in named}
