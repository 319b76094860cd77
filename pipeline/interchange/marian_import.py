"""A Marian model that transformers saved, such as those of OPUS-MT, as our Transformer."""

import logging
from typing import Any

import torch
from torch import Tensor

from heedful.pipeline.interchange import marian_names as names
from heedful.pipeline.interchange.bounded_build import build_for
from heedful.pipeline.interchange.huggingface_import import Tensors, is_our_export, read_tensors
from heedful.pipeline.interchange.huggingface_names import OUR_KEY
from heedful.pipeline.model import Model
from heedful.pipeline.networks.registry import Architecture
from heedful.pipeline.networks.transformer import TransformerConfig, positional_encoding
from heedful.pipeline.schema import checked
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.hub_models import ModelFiles
from heedful.preprocessing.readers.languages import UNDETERMINED
from heedful.preprocessing.tokenization.importing import RULES_FILE, marian_of, read_rules
from heedful.preprocessing.tokenization.marian import MarianVocabulary, marian_languages

log = logging.getLogger(__name__)


def import_marian(files: ModelFiles, config: dict[str, Any]) -> Model:
    """`config` is the content of its config.json."""
    name, (source, target) = files.name, marian_of(files)
    beside = files.optional(RULES_FILE, names.GENERATION_FILE)
    _check_search(name, config | read_rules(beside.get(names.GENERATION_FILE)), target)
    tensors = {
        f"model.{key}" if key.startswith(("shared.", "encoder.", "decoder.")) else key: tensor
        for key, tensor in read_tensors(files).items()
    }
    weights = _embeddings(name, config, tensors, source, target)
    values = _settings(name, config) | {
        "vocab_size": len(target),
        "source_vocab_size": len(source) if "embeddings.source.weight" in weights else None,
        "tied": "embeddings.output.weight" not in weights,
        "pre_norm": False,
        "sines_first": True,
    }
    architecture = Architecture("transformer", checked(TransformerConfig, values, f"{name}: "))
    network = build_for(architecture, tensors | weights, name)
    for ours in network.state_dict():
        if theirs := names.name_in_a_block(ours):
            weights[ours] = _take(name, tensors, theirs)
    for key, tensor in tensors.items():
        if not (key.endswith(".embed_positions.weight") and _are_sinusoids(tensor)):
            raise InputError(
                f"{name} has the weight {key}, which is no part of a Marian model with fixed "
                "positions and this config.json."
            )
    network.load_state_dict(weights)
    rules = read_rules(beside.get(RULES_FILE))
    longest = min(config.get("max_position_embeddings", 1024), rules.get("model_max_length") or 512)
    languages = marian_languages(rules)  # so that a table is read the right way round
    language = next((code for code in languages[:1] if code != UNDETERMINED), None)
    settings = {"max_length": int(longest), "language": language}
    direction = {"layout": {"format": "text", "languages": languages}} if languages else {}
    settings |= dict.fromkeys(("header", "source_column", "target_column"))
    kept = config[OUR_KEY] if is_our_export(config) else {}
    return Model(
        task="translation",
        architecture=architecture,
        network=network.eval(),
        vocabulary=source,
        target_vocabulary=target,
        settings=settings | kept.get("translation", {}),
        info=kept.get("info") or direction,
        origin=name,
    )


def _settings(name: str, config: dict[str, Any]) -> dict[str, Any]:
    values = {}
    for ours, (keys, default) in names.SETTINGS.items():
        values[ours] = config.get(keys[0], default)
        if config.get(keys[-1], default) != values[ours]:
            raise InputError(f"{name} can be imported only if {' and '.join(keys)} are equal.")
    return values | ({"activation": "swish"} if values["activation"] == "silu" else {})


def _check_search(name: str, config: dict[str, Any], target: MarianVocabulary) -> None:
    """Our search starts from <pad>, never writes it, and stops at </s>."""
    for key, id_ in ("decoder_start_token_id", target.start_id), ("eos_token_id", target.end_id):
        if config.get(key) not in (None, id_, [id_]):
            raise InputError(
                f"{name} has {key}={config[key]}, and can be imported only if that is the id of "
                f"{target.tokens([id_])[0]}, {id_}, as in OPUS-MT."
            )
    if any(ids != [target.pad_id] for ids in config.get("bad_words_ids") or ()):
        log.warning(f"Of the bad_words_ids of {name}, the search avoids only <pad>.")


def _embeddings(
    name: str,
    config: dict[str, Any],
    tensors: Tensors,
    source: MarianVocabulary,
    target: MarianVocabulary,
) -> Tensors:
    """Taken out of `tensors`, where a tied matrix may stand under any or all of its names."""
    shared = [names.SHARED, names.SOURCE, names.TARGET]
    if not config.get("share_encoder_decoder_embeddings", True):
        shared = []
    tied = [names.OUTPUT] if config.get("tie_word_embeddings", True) else []
    choices = {
        "source": [names.SOURCE, *shared, *(tied if shared else ())],
        "target": [names.TARGET, *shared, *tied],
    }
    choices["output"] = choices["target"] if tied else [names.OUTPUT]
    weights = {}
    for (part, keys), vocabulary in zip(choices.items(), (source, target, target), strict=True):
        matrix = _take(name, {**tensors}, next((key for key in keys if key in tensors), keys[0]))
        if len(matrix) < len(vocabulary):
            raise InputError(
                f"The vocabulary of {name} has {len(vocabulary):,} tokens, and its weights know "
                f"only {len(matrix):,}. Restore the tokenizer that they were trained with."
            )
        weights[part] = matrix[: len(vocabulary)]  # any further row stands for no token
    if weights["output"].equal(weights["target"]):
        del weights["output"]
        if source.entries == target.entries and weights["source"].equal(weights["target"]):
            del weights["source"]
    for key in names.SHARED, names.SOURCE, names.TARGET, names.OUTPUT:
        tensors.pop(key, None)
    bias = tensors.pop(names.OUTPUT_BIAS, torch.zeros(len(target))).flatten()[: len(target)]
    matrices = {f"embeddings.{part}.weight": matrix for part, matrix in weights.items()}
    return matrices | {"embeddings.output_bias": bias}


def _take(name: str, tensors: Tensors, key: str) -> Tensor:
    if key not in tensors or not tensors[key].is_floating_point():
        raise InputError(f"{name} lacks the weight {key}, which its config.json calls for.")
    return tensors.pop(key)


def _are_sinusoids(table: Tensor) -> bool:
    """Early checkpoints store them, some in half precision."""
    expected = positional_encoding(len(table), table.float(), sines_first=True)
    return torch.allclose(table.float(), expected, atol=0.01)
