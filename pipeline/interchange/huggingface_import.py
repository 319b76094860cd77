"""A BERT or a relative that transformers saved, from a folder or the Hub, as one of our models."""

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
from heedful.pipeline.interchange.huggingface_families import DIALECTS, POSITIONS, Dialect
from heedful.pipeline.interchange.huggingface_names import OUR_KEY, current_name, their_name
from heedful.pipeline.interchange.sentence_transformers import dense_layers
from heedful.pipeline.model import Model
from heedful.pipeline.networks.bert import BertConfig
from heedful.pipeline.networks.heads.base import Foreign, Head, Imported
from heedful.pipeline.networks.heads.embedding import EmbeddingHead, EmbeddingHeadConfig
from heedful.pipeline.networks.heads.headless import Headless
from heedful.pipeline.networks.registry import FAMILIES, Architecture, all_heads
from heedful.pipeline.schema import checked
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.hub_models import ModelFiles
from heedful.preprocessing.tokenization.embedders import embedding_settings
from heedful.preprocessing.tokenization.families import ENCODERS, encoder_family
from heedful.preprocessing.tokenization.importing import (
    RULES_FILE,
    WEIGHT_FILES,
    read_rules,
    vocabulary_of,
)

log = logging.getLogger(__name__)

_COUNTERS = ("bert.embeddings.position_ids", "bert.embeddings.token_type_ids")  # not weights
_TIED = {
    "cls.predictions.decoder.weight": "bert.embeddings.word_embeddings.weight",
    "cls.predictions.decoder.bias": "cls.predictions.bias",
}

Tensors = dict[str, Tensor]


def import_bert(files: ModelFiles, config: dict[str, Any]) -> Model:
    """`config` is the content of its config.json."""
    name = files.name
    family = encoder_family(name, config)
    dialect = DIALECTS[family].for_classes(config.get("architectures") or [])
    skipped = dialect.first_position(config.get("pad_token_id", 1))
    encoder = _encoder_config(name, family, config, skipped)
    tensors = _untangled(read_tensors(files), dialect)
    as_berts = {berts: each for key, each in tensors.items() if (berts := dialect.to_bert(key))}
    head, imported = _head(Foreign(config, as_berts))
    own = embedding_settings(files) if head is Headless else {}
    if own:
        dense, weights = dense_layers(files, _read_file)
        values = vars(imported.config) | {"embedding": own["embedding"], "dense": dense}
        head, imported = EmbeddingHead, Imported(checked(EmbeddingHeadConfig, values), None, own)
        tensors |= weights
    architecture = Architecture(family, encoder, head, imported.config)
    network = build_for(architecture, tensors, name)
    assert isinstance(network, Head)
    _fill(network, tensors, dialect, skipped, name)
    vocabulary = vocabulary_of(files)
    if not vocabulary.is_bert:
        raise InputError(
            f"The vocabulary of {name} has {vocabulary.specials.start} and "
            f"{vocabulary.specials.end}, which mark one for translation. Rename those tokens."
        )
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
    main, rate = dialect.settings["dropout"][0], encoder.dropout
    others = " and ".join(key for key in dialect.dropouts if config.get(key) not in (None, rate))
    return Model(
        task=head.task,
        architecture=architecture,
        network=network.eval(),
        vocabulary=vocabulary,
        target_vocabulary=vocabulary,
        settings=settings,
        info={"labels": imported.labels},
        origin=name,
        note_for_training=others and f"In training, the {main} of {name} is also its {others}.",
    )


def is_our_export(config: dict[str, Any]) -> bool:
    """transformers keeps our key when it saves a model anew, and adds one of its own."""
    return isinstance(config.get(OUR_KEY), dict) and "transformers_version" not in config


def _encoder_config(name: str, family: str, config: dict[str, Any], skipped: int) -> BertConfig:
    """`skipped` rows of their table of positions come before the first token's."""
    dialect = DIALECTS[family]
    config = dialect.flattened(config)
    for key, ours in dialect.fixed.items():
        if config.get(key, ours) != ours:
            raise InputError(
                f"{name} has {key}={config[key]}, and only the published {ENCODERS[family]}, with "
                f"{key}={ours}, can be imported."
            )
    values = {ours: config.get(*theirs) for ours, theirs in dialect.settings.items()}
    if skipped:
        values["max_positions"] -= skipped
    encoder = checked(FAMILIES[family].config_type, values, f"{name}: ")
    assert isinstance(encoder, BertConfig)
    return encoder


def read_tensors(files: ModelFiles) -> Tensors:
    file = files.first(*WEIGHT_FILES)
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


def _untangled(stored: Tensors, dialect: Dialect) -> Tensors:
    """The weights under today's names, with one name for each tensor that is tied."""
    tensors = {current_name(name, dialect): tensor for name, tensor in stored.items()}
    for name in _COUNTERS:
        tensors.pop(dialect.from_bert(name), None)
    for names in _TIED.items():
        copy, original = map(dialect.from_bert, names)
        if copy in tensors and tensors.setdefault(original, tensors[copy]).equal(tensors[copy]):
            del tensors[copy]
    return tensors


def _head(checkpoint: Foreign) -> tuple[type[Head], Imported]:
    heads = sorted(all_heads(), key=lambda head: head.import_rank)
    return next((head, found) for head in heads if (found := head.from_huggingface(checkpoint)))


@torch.no_grad()
def _fill(network: Head, tensors: Tensors, dialect: Dialect, skipped: int, name: str) -> None:
    """Every weight that the network uses must be there, and every other tensor is accounted for."""
    for ours, weight in network.trained_weights().items():
        theirs = dialect.from_bert(their_name(ours, network))
        first = skipped if ours == POSITIONS else 0
        shape = first + len(weight), *weight.shape[1:]
        if theirs not in tensors:
            raise InputError(f"{name} lacks the weight {theirs}, which its config.json calls for.")
        if (tensor := tensors.pop(theirs)).shape != shape or not tensor.is_floating_point():
            raise InputError(
                f"{name} has {theirs} as {tuple(tensor.shape)} of {tensor.dtype}, and its "
                f"config.json calls for {shape} of floating-point numbers."
            )
        weight.copy_(tensor[first:])
    of_encoder = tuple(
        map(dialect.from_bert, ("bert.embeddings", "bert.encoder", "bert.encoder.layer"))
    )
    if unknown := [key for key in tensors if key.startswith(of_encoder)]:
        raise InputError(
            f"{name} has the weight {min(unknown)}, which a BERT with its config.json does not."
        )
    if tensors:
        modules = sorted({key.rpartition(".")[0] or key for key in tensors})
        log.info(f"Left out of {name}, since no head here uses them: {', '.join(modules)}.")
