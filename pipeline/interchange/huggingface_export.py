"""A BERT of ours as a folder that transformers loads."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from safetensors.torch import save
from tokenizers import models, normalizers

from heedful.pipeline.interchange.config_file import CONFIG_FILE, as_json, stored_config
from heedful.pipeline.interchange.huggingface_import import is_our_export
from heedful.pipeline.interchange.huggingface_names import FIXED, OUR_KEY, SETTINGS, their_name
from heedful.pipeline.model import Model
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.tokenization.importing import ENTRIES_FILE, RULES_FILE
from heedful.preprocessing.tokenization.vocabulary import TOKENIZER_FILE, Vocabulary

_WEIGHTS_FILE = "model.safetensors"
_SPECIAL_KEYS = ("pad_token", "unk_token", "cls_token", "sep_token", "mask_token")


def export_huggingface(model: Model, out: Path) -> None:
    named = model.head.huggingface_weights().items()
    tensors = {their_name(name, model.head): w.detach().cpu().contiguous() for name, w in named}
    (out / _WEIGHTS_FILE).write_bytes(save(tensors, metadata={"format": "pt"}))
    write_tokenizer_and_config(model, out)


def write_tokenizer_and_config(model: Model, out: Path) -> None:
    _write_tokenizer(model.vocabulary, model.max_length, out)
    encoder = model.head.bert.config
    config = {
        "model_type": "bert",
        **model.head.huggingface_config(model.labels),
        **{theirs: getattr(encoder, ours) for ours, (theirs, _) in SETTINGS.items()},
        **FIXED,
        "attention_probs_dropout_prob": encoder.dropout,
        "pad_token_id": model.vocabulary.pad_id,
        OUR_KEY: {model.task: model.settings},
    }
    (out / CONFIG_FILE).write_bytes(as_json(config))


def files_of_huggingface(folder: Path, weights: Iterable[str] = (_WEIGHTS_FILE,)) -> list[str]:
    """What this export wrote in a folder, or with other `weights` that to ONNX."""
    if not is_our_export(stored_config(folder)):
        return []
    files = [CONFIG_FILE, TOKENIZER_FILE, RULES_FILE, *weights]
    with suppress(OSError, InputError):  # an older export has none, and a user may have added one
        if (folder / ENTRIES_FILE).read_bytes() == _entries(
            Vocabulary.load(folder / TOKENIZER_FILE)
        ):
            files.append(ENTRIES_FILE)
    return files


def _entries(vocabulary: Vocabulary) -> bytes:
    size = vocabulary.tokenizer.get_vocab_size(with_added_tokens=False)
    return "".join(f"{entry}\n" for entry in vocabulary.tokens(range(size))).encode()


def _write_tokenizer(vocabulary: Vocabulary, max_length: int, out: Path) -> None:
    tokenizer = vocabulary.tokenizer
    vocabulary.save(out / TOKENIZER_FILE)
    if isinstance(tokenizer.model, models.WordPiece):  # for the classes that read no JSON
        (out / ENTRIES_FILE).write_bytes(_entries(vocabulary))
    # BertTokenizer builds its normaliser anew from the three rules. That would lose the NFC step
    # of a vocabulary trained here, so AutoTokenizer is told to take the file as it is.
    normalizer = tokenizer.normalizer
    is_plain = isinstance(normalizer, normalizers.BertNormalizer)
    config = {
        "tokenizer_class": "BertTokenizer" if is_plain else "PreTrainedTokenizerFast",
        "do_lower_case": vocabulary.lowercase,
        "strip_accents": normalizer.strip_accents if is_plain else vocabulary.strip_accents,
        "tokenize_chinese_chars": normalizer.handle_chinese_chars if is_plain else True,
        "model_max_length": max_length,
        "model_input_names": ["input_ids", "token_type_ids", "attention_mask"],
        **dict(zip(_SPECIAL_KEYS, vocabulary.specials.all, strict=True)),
    }
    if markers := vocabulary.tokens(vocabulary.marker_ids):
        config["additional_special_tokens"] = markers
    (out / RULES_FILE).write_bytes(as_json(config))
