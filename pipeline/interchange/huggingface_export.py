"""A BERT of ours as a folder that transformers loads."""

import copy
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers
from torch import nn

from heedful.pipeline.interchange.config_file import CONFIG_FILE, as_json, stored_config
from heedful.pipeline.interchange.huggingface_families import DIALECTS, POSITIONS
from heedful.pipeline.interchange.huggingface_import import is_our_export
from heedful.pipeline.interchange.huggingface_names import OUR_KEY, their_name
from heedful.pipeline.interchange.marian_export import export_marian, files_of_marian
from heedful.pipeline.interchange.sentence_transformers import files_of_modules, write_modules
from heedful.pipeline.model import Model
from heedful.pipeline.networks.heads.classification import ClassificationHead
from heedful.pipeline.networks.heads.tagging import TaggingHead
from heedful.pipeline.networks.seq2seq import Seq2Seq
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.tokenization.importing import ENTRIES_FILE, RULES_FILE
from heedful.preprocessing.tokenization.loading import load_vocabulary
from heedful.preprocessing.tokenization.modernbert import FOR_WORDS
from heedful.preprocessing.tokenization.vocabulary import TOKENIZER_FILE, Vocabulary

_WEIGHTS_FILE = "model.safetensors"
_DENSE_KEY = "dense_modules"  # their number, in an export that has modules
_SPECIAL_KEYS = ("pad_token", "unk_token", "cls_token", "sep_token", "mask_token")


def export_huggingface(model: Model, out: Path) -> None:
    if isinstance(model.network, Seq2Seq):
        export_marian(model, out)
        return
    model = with_calibration_folded(model)
    head, weights = model.head, model.head.huggingface_weights()
    dialect = DIALECTS[model.architecture.family].for_classes([head.huggingface_class])
    skipped = dialect.first_position(model.vocabulary.pad_id)
    if skipped:
        weights[POSITIONS] = nn.functional.pad(weights[POSITIONS], (0, 0, skipped, 0))
    tensors = {
        dialect.from_bert(their_name(name, head)): weight.detach().cpu().contiguous()
        for name, weight in weights.items()
    }
    (out / _WEIGHTS_FILE).write_bytes(save(tensors, metadata={"format": "pt"}))
    write_tokenizer_and_config(model, out)


@torch.no_grad()
def with_calibration_folded(model: Model) -> Model:
    """Its output layer gives the calibrated logits, as other programs need it to."""
    settings = dict(model.settings)
    if (fitted := settings.pop("calibration", None)) is None:
        return model
    assert isinstance(model.network, ClassificationHead)
    head = copy.deepcopy(model.network, {id(model.network.bert): model.network.bert})
    layer = head.classifier
    layer.weight.mul_(fitted["scale"])
    layer.bias.mul_(fitted["scale"]).add_(layer.bias.new_tensor(fitted["bias"]))
    return replace(model, network=head, settings=settings | {"folded_scale": fitted["scale"]})


def write_tokenizer_and_config(model: Model, out: Path) -> None:
    encoder, vocabulary = model.head.bert.config, model.vocabulary
    dialect = DIALECTS[model.architecture.family]
    _write_tokenizer(model, out)
    config = {
        "model_type": model.architecture.family,
        **model.head.huggingface_config(model.labels),
        **{theirs: getattr(encoder, ours) for ours, (theirs, _) in dialect.settings.items()},
        **{key: value for key, value in dialect.fixed.items() if key not in dialect.flattened({})},
        dialect.dropouts[0]: encoder.dropout,
        "pad_token_id": vocabulary.pad_id,
        OUR_KEY: {model.task: model.settings},
    }
    if "embedding" in model.settings:
        config[OUR_KEY][_DENSE_KEY] = write_modules(model, out)
    for start, end in dialect.framing_ids:
        config |= {start: vocabulary.start_id, end: vocabulary.end_id}
    config["max_position_embeddings"] += dialect.first_position(vocabulary.pad_id)
    config["architectures"] = [
        dialect.class_prefix + name.removeprefix("Bert") for name in config["architectures"]
    ]
    (out / CONFIG_FILE).write_bytes(as_json(config))


def takes_segments(model: Model) -> bool:
    """Whether token_type_ids are among its inputs."""
    return bool(model.head.bert.config.segment_types and model.vocabulary.template.second_segment)


def files_of_huggingface(folder: Path, weights: Iterable[str] = (_WEIGHTS_FILE,)) -> list[str]:
    """What this export wrote in a folder, or with other `weights` that to ONNX."""
    if not is_our_export(config := stored_config(folder)):
        return []
    if files := files_of_marian(folder):
        return files
    files = [CONFIG_FILE, TOKENIZER_FILE, RULES_FILE, *weights]
    if (dense := config[OUR_KEY].get(_DENSE_KEY)) in range(100):
        files += files_of_modules(dense)
    with suppress(OSError, InputError):  # an older export has none, and a user may have added one
        if (folder / ENTRIES_FILE).read_bytes() == _entries(
            load_vocabulary(folder / TOKENIZER_FILE)
        ):
            files.append(ENTRIES_FILE)
    return files


def _entries(vocabulary: Vocabulary) -> bytes:
    size = vocabulary.tokenizer.get_vocab_size(with_added_tokens=False)
    return "".join(f"{entry}\n" for entry in vocabulary.tokens(range(size))).encode()


def _write_tokenizer(model: Model, out: Path) -> None:
    vocabulary = model.vocabulary
    vocabulary.save(out / TOKENIZER_FILE)
    if isinstance(vocabulary.tokenizer.model, models.WordPiece):  # for classes that read no JSON
        (out / ENTRIES_FILE).write_bytes(_entries(vocabulary))
    segments = ["token_type_ids"] if takes_segments(model) else []
    config = {
        **(_roberta_rules(model) if vocabulary.is_roberta else _bert_rules(vocabulary)),
        "model_max_length": model.max_length,
        "model_input_names": ["input_ids", *segments, "attention_mask"],
        **dict(zip(_SPECIAL_KEYS, vocabulary.specials.all, strict=True)),
    }
    if vocabulary.spaces_words and isinstance(model.head, TaggingHead):
        config |= {"add_prefix_space": True, FOR_WORDS: True}  # it saw a space before every word
        if not vocabulary.is_roberta:  # the general class of transformers 5 reads the file alone
            spacing = Tokenizer.from_str(vocabulary.tokenizer.to_str())
            spacing.pre_tokenizer.add_prefix_space = True
            (out / TOKENIZER_FILE).write_text(spacing.to_str(), encoding="utf-8")
    if markers := vocabulary.tokens(vocabulary.marker_ids):
        config["additional_special_tokens"] = markers
    (out / RULES_FILE).write_bytes(as_json(config))


def _bert_rules(vocabulary: Vocabulary) -> dict[str, Any]:
    # BertTokenizer builds its normaliser anew from the three rules. That would lose the NFC step
    # of a vocabulary trained here, so AutoTokenizer is told to take the file as it is.
    normalizer = vocabulary.tokenizer.normalizer
    is_plain = isinstance(normalizer, normalizers.BertNormalizer)
    return {
        "tokenizer_class": "BertTokenizer" if is_plain else "PreTrainedTokenizerFast",
        "do_lower_case": vocabulary.lowercase,
        "strip_accents": normalizer.strip_accents if is_plain else vocabulary.strip_accents,
        "tokenize_chinese_chars": normalizer.handle_chinese_chars if is_plain else True,
    }


def _roberta_rules(model: Model) -> dict[str, Any]:
    tokenizer, specials = model.vocabulary.tokenizer, model.vocabulary.specials
    rules: dict[str, Any] = {"bos_token": specials.start, "eos_token": specials.end}
    splitter = tokenizer.pre_tokenizer
    if not isinstance(splitter, pre_tokenizers.ByteLevel):
        return rules | {"tokenizer_class": "PreTrainedTokenizerFast"}
    # RobertaTokenizer, too, is built anew, and has no normaliser.
    name = "RobertaTokenizer" if tokenizer.normalizer is None else "PreTrainedTokenizerFast"
    return rules | {"tokenizer_class": name, "add_prefix_space": splitter.add_prefix_space}
