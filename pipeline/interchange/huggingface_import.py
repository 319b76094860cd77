"""A BERT that transformers saved, from a folder or the Hub, as one of our models."""

import json
import logging
import pickle
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from heedful.pipeline.interchange.bounded_build import build_for
from heedful.pipeline.interchange.huggingface_names import (
    FIXED,
    OUR_KEY,
    SETTINGS,
    current_name,
    their_name,
)
from heedful.pipeline.model import Model
from heedful.pipeline.networks.bert import BertConfig
from heedful.pipeline.networks.heads.base import Foreign, Head, Imported
from heedful.pipeline.networks.registry import Architecture, all_heads
from heedful.pipeline.schema import checked
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.hub_models import ModelFiles
from heedful.preprocessing.tokenization.importing import RULES_FILE, read_rules, vocabulary_of

log = logging.getLogger(__name__)

_WEIGHT_FILES = (
    *("model.safetensors", "model.safetensors.index.json"),
    *("pytorch_model.bin", "pytorch_model.bin.index.json"),
)
_COUNTERS = ("bert.embeddings.position_ids", "bert.embeddings.token_type_ids")  # not weights
_DROPOUTS = ("attention_probs_dropout_prob", "classifier_dropout")
_TIED = {
    "cls.predictions.decoder.weight": "bert.embeddings.word_embeddings.weight",
    "cls.predictions.decoder.bias": "cls.predictions.bias",
}

Tensors = dict[str, Tensor]


def import_bert(files: ModelFiles, config: dict[str, Any]) -> Model:
    """`config` is the content of its config.json."""
    name = files.name
    encoder = _encoder_config(name, config)
    tensors = _untangled(_read_tensors(files))
    head, imported = _head(Foreign(config, tensors))
    architecture = Architecture("bert", encoder, head, imported.config)
    network = build_for(architecture, tensors, name)
    assert isinstance(network, Head)
    _fill(network, tensors, name)
    vocabulary = vocabulary_of(files)
    if len(vocabulary) > encoder.vocab_size:
        raise InputError(
            f"The vocabulary of {name} has {len(vocabulary):,} tokens, and its weights know only "
            f"{encoder.vocab_size:,}. Restore the tokenizer that they were trained with."
        )
    longest = min(encoder.max_positions, imported.settings.get("max_length", encoder.max_positions))
    settings = imported.settings | {"max_length": longest}
    if is_our_export(config):
        settings |= config[OUR_KEY].get(head.task, {})
    elif OUR_KEY in config:  # trained further, so only the tokenizer knows how much it reads now
        rules = read_rules(files.optional(RULES_FILE).get(RULES_FILE))
        settings["max_length"] = int(min(longest, rules.get("model_max_length") or longest))
    if others := [key for key in _DROPOUTS if config.get(key) not in (None, encoder.dropout)]:
        log.info(
            f"In training, the hidden_dropout_prob of {name} is also its {' and '.join(others)}."
        )
    return Model(
        task=head.task,
        architecture=architecture,
        network=network.eval(),
        vocabulary=vocabulary,
        target_vocabulary=vocabulary,
        settings=settings,
        info={"labels": imported.labels},
        origin=name,
    )


def is_our_export(config: dict[str, Any]) -> bool:
    """transformers keeps our key when it saves a model anew, and adds one of its own."""
    return isinstance(config.get(OUR_KEY), dict) and "transformers_version" not in config


def _encoder_config(name: str, config: dict[str, Any]) -> BertConfig:
    # The configs that Google published predate model_type.
    kind = config.get("model_type", "bert" if "type_vocab_size" in config else "unnamed")
    if kind != "bert":
        raise InputError(
            f"{name} is not a model folder that heedful wrote, and not a BERT: its model_type is "
            f"{kind}. Only BERT can be imported, not relatives such as RoBERTa or DistilBERT."
        )
    for key, ours in FIXED.items():
        if config.get(key, ours) != ours:
            raise InputError(
                f"{name} has {key}={config[key]}, and only the published BERT, with {key}={ours}, "
                "can be imported."
            )
    return checked(
        BertConfig, {ours: config.get(*theirs) for ours, theirs in SETTINGS.items()}, f"{name}: "
    )


def _read_tensors(files: ModelFiles) -> Tensors:
    file = files.first(*_WEIGHT_FILES)
    if file.suffix != ".json":
        return _read_file(file)
    tensors: Tensors = {}
    for shard in sorted(set(json.loads(file.read_bytes())["weight_map"].values())):
        tensors |= _read_file(files.first(Path(shard).name))
    return tensors


def _read_file(file: Path) -> Tensors:
    try:
        if file.suffix == ".safetensors":
            return load_file(file)
        return dict(torch.load(file, map_location="cpu", weights_only=True))
    except (OSError, EOFError, RuntimeError, pickle.UnpicklingError, SafetensorError) as error:
        raise InputError(
            f"Cannot read {file}: it is damaged, or holds more than tensors. Restore it, or save "
            "the model as safetensors."
        ) from error


def _untangled(stored: Tensors) -> Tensors:
    """The weights under today's names, with one name for each tensor that is tied."""
    tensors = {current_name(name): tensor for name, tensor in stored.items()}
    for name in _COUNTERS:
        tensors.pop(name, None)
    for copy, original in _TIED.items():
        if copy in tensors and tensors.setdefault(original, tensors[copy]).equal(tensors[copy]):
            del tensors[copy]
    return tensors


def _head(checkpoint: Foreign) -> tuple[type[Head], Imported]:
    heads = sorted(all_heads(), key=lambda head: head.import_rank)
    return next((head, found) for head in heads if (found := head.from_huggingface(checkpoint)))


@torch.no_grad()
def _fill(network: Head, tensors: Tensors, name: str) -> None:
    """Every weight that the network uses must be there, and every other tensor is accounted for."""
    for ours, weight in network.trained_weights().items():
        theirs = their_name(ours, network)
        if theirs not in tensors:
            raise InputError(f"{name} lacks the weight {theirs}, which its config.json calls for.")
        if (tensor := tensors.pop(theirs)).shape != weight.shape or not tensor.is_floating_point():
            raise InputError(
                f"{name} has {theirs} as {tuple(tensor.shape)} of {tensor.dtype}, and its "
                f"config.json calls for {tuple(weight.shape)} of floating-point numbers."
            )
        weight.copy_(tensor)
    if unknown := [key for key in tensors if key.startswith(("bert.embeddings", "bert.encoder"))]:
        raise InputError(
            f"{name} has the weight {min(unknown)}, which a BERT with its config.json does not."
        )
    if tensors:
        modules = sorted({key.rpartition(".")[0] or key for key in tensors})
        log.info(f"Left out of {name}, since no head here uses them: {', '.join(modules)}.")
