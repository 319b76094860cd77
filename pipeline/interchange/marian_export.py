"""A translator that came from a Marian model, as a folder that transformers loads again."""

from pathlib import Path
from typing import Any

from safetensors.torch import save

from heedful.pipeline.interchange import marian_names as names
from heedful.pipeline.interchange.config_file import CONFIG_FILE, as_json, stored_config
from heedful.pipeline.interchange.huggingface_names import OUR_KEY
from heedful.pipeline.model import Model
from heedful.pipeline.networks.transformer import Transformer
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.tokenization.importing import RULES_FILE
from heedful.preprocessing.tokenization.marian import (
    ID_FILES,
    MODEL_TYPE,
    SPLITTER_FILES,
    MarianVocabulary,
)

_WEIGHTS_FILE = "model.safetensors"
_POSITIONS = 512  # as in OPUS-MT. They are not learnt, so short data leaves all of them usable.


def export_marian(model: Model, out: Path) -> None:
    network, source, target = model.network, model.vocabulary, model.target_vocabulary
    if not (
        type(network) is Transformer
        and network.config.sines_first
        and not network.config.pre_norm
        and isinstance(source, MarianVocabulary)
        and isinstance(target, MarianVocabulary)
    ):
        raise InputError(
            "format=huggingface needs a BERT, or a translator that started from a Marian model, "
            f"and {model.origin} is neither. For a Transformer there is format=ctranslate2."
        )
    embeddings, stored = network.embeddings, network.state_dict()
    tensors = {theirs: w for ours, w in stored.items() if (theirs := names.name_in_a_block(ours))}
    tensors[names.OUTPUT_BIAS] = embeddings.output_bias[None]
    tensors[names.SHARED if embeddings.source is None else names.TARGET] = embeddings.target.weight
    for name, matrix in (names.SOURCE, embeddings.source), (names.OUTPUT, embeddings.output):
        tensors |= {} if matrix is None else {name: matrix.weight}
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    (out / _WEIGHTS_FILE).write_bytes(save(tensors, metadata={"format": "pt"}))

    positions = max(_POSITIONS, model.max_length)
    ids = {
        "decoder_start_token_id": target.start_id,
        "pad_token_id": target.pad_id,
        "eos_token_id": target.end_id,
        "forced_eos_token_id": target.end_id,
    }
    search = {"bad_words_ids": [[target.pad_id]], "max_length": positions, "num_beams": 5}
    search["renormalize_logits"] = True  # so that <pad> takes none of the probability
    config = {
        "model_type": MODEL_TYPE,
        "architectures": ["MarianMTModel"],
        **{
            key: getattr(network.config, ours)
            for ours, (keys, _) in names.SETTINGS.items()
            for key in keys
        },
        "vocab_size": len(source),
        "decoder_vocab_size": len(target),
        "share_encoder_decoder_embeddings": embeddings.source is None,
        "tie_word_embeddings": embeddings.output is None,
        "max_position_embeddings": positions,
        **ids,
        "pad_token_id": min(source.pad_id, target.pad_id),  # a row that both embeddings have
        OUR_KEY: {
            model.task: model.settings,
            "info": model.info,
            "separate": source.entries != target.entries,
        },
    }
    _write_tokenizer(model, source, target, out)
    (out / names.GENERATION_FILE).write_bytes(as_json(ids | search))
    (out / CONFIG_FILE).write_bytes(as_json(config))


def files_of_marian(folder: Path) -> list[str]:
    """What this export wrote in a folder that `is_our_export`."""
    if (config := stored_config(folder)).get("model_type") != MODEL_TYPE:
        return []
    files = [CONFIG_FILE, _WEIGHTS_FILE, names.GENERATION_FILE, RULES_FILE, *SPLITTER_FILES]
    return [*files, *ID_FILES[: 2 if config[OUR_KEY].get("separate") else 1]]


def _write_tokenizer(
    model: Model, source: MarianVocabulary, target: MarianVocabulary, out: Path
) -> None:
    separate = source.entries != target.entries
    for file, side in zip(SPLITTER_FILES, (source, target), strict=True):
        (out / file).write_bytes(side.splitter)
    for file, side in zip(ID_FILES, (source, target)[: 1 + separate], strict=False):
        (out / file).write_bytes(as_json({entry: i for i, entry in enumerate(side.entries)}))
    languages = model.info.get("layout", {}).get("languages") or [None, None]
    rules: dict[str, Any] = {
        "tokenizer_class": "MarianTokenizer",
        "source_lang": model.settings.get("language") or languages[0],
        "target_lang": languages[1],
        "separate_vocabs": separate,
        "model_max_length": model.max_length,
        "added_tokens_decoder": {
            source.entries.index(token): {"content": token, "special": token not in source.added}
            for token in [*source.specials.all, *source.added]
        },
    }
    (out / RULES_FILE).write_bytes(as_json(rules))
