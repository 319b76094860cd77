"""The model folder: config.json, model.safetensors and tokenizer.json."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from heedful.pipeline.interchange.bounded_build import build_for
from heedful.pipeline.interchange.config_file import CONFIG_FILE, as_json, stored_config
from heedful.pipeline.interchange.ctranslate2_export import files_of_ctranslate2
from heedful.pipeline.interchange.ctranslate2_import import import_ctranslate2
from heedful.pipeline.interchange.huggingface_import import import_bert
from heedful.pipeline.interchange.marian_import import import_marian
from heedful.pipeline.model import Model
from heedful.pipeline.networks.heads.base import Head
from heedful.pipeline.networks.registry import Architecture
from heedful.pipeline.ops.hardware import chosen_device, require_precision, seeded
from heedful.pipeline.schema import Precision
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.hub_models import HubFiles, ModelFiles
from heedful.preprocessing.storage.writing import replacing, replacing_folder
from heedful.preprocessing.tokenization.loading import load_recorded
from heedful.preprocessing.tokenization.marian import MODEL_TYPE
from heedful.preprocessing.tokenization.vocabulary import (
    TARGET_TOKENIZER_FILE,
    TOKENIZER_FILE,
)

FORMAT_VERSION = 3
WEIGHTS_FILE = "model.safetensors"
MODEL_FOLDER = "model"  # within a run folder

_VOCABULARY_FILES = (TOKENIZER_FILE, TARGET_TOKENIZER_FILE)
MODEL_FILES = (WEIGHTS_FILE, *_VOCABULARY_FILES, CONFIG_FILE)
_FITTED = ("threshold", "calibration", "decision_offsets")  # settings, on validation data
_DAMAGE = (
    OSError,
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    RuntimeError,
    SafetensorError,
)


def save_model(model: Model, path: Path, weights: dict[str, Tensor] | None = None) -> None:
    """Write the folder. A run changes only weights and fitted settings, so it is always whole."""
    vocabularies = {TOKENIZER_FILE: model.vocabulary}
    if model.target_vocabulary is not model.vocabulary:
        vocabularies[TARGET_TOKENIZER_FILE] = model.target_vocabulary
    description = {
        "format_version": FORMAT_VERSION,
        "task": model.task,
        "architecture": model.architecture.as_dict(),
        "vocabularies": {name: each.fingerprint for name, each in vocabularies.items()},
        "settings": model.settings,
        "info": model.info,
    }
    weights = weights or model.network.state_dict()  # a sharded network needs them gathered
    contents = {
        **{name: each.to_str().encode() for name, each in vocabularies.items()},
        WEIGHTS_FILE: save({name: value.cpu().contiguous() for name, value in weights.items()}),
        CONFIG_FILE: as_json(description),
    }
    if _fixed_part(stored_config(path)) == _fixed_part(json.loads(contents[CONFIG_FILE])):
        for name, content in contents.items():
            with replacing(path / name) as partial:
                partial.write_bytes(content)
    else:
        with replacing_folder(path, files_of_model, last=CONFIG_FILE) as new:
            for name, content in contents.items():
                new.file(name).write_bytes(content)


def _fixed_part(config: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(settings := config.get("settings"), dict):
        return config
    return config | {"settings": settings | dict.fromkeys(_FITTED)}


def files_of_model(path: Path) -> list[str]:
    """What `save_model` wrote in a folder. Nothing, in any other folder."""
    config = stored_config(path)
    if not {"format_version", "architecture", "vocabularies"} <= config.keys():
        return []
    vocabularies = [name for name in _VOCABULARY_FILES if name in config["vocabularies"]]
    return [WEIGHTS_FILE, *vocabularies, CONFIG_FILE]


def load_on_device(
    checkpoint: str | Path, device: str | torch.device | None, precision: Precision | None = None
) -> Model:
    """For inference, so also a CTranslate2 export. No `device`, or "auto", takes a GPU if any."""
    chosen = chosen_device(device)
    require_precision(precision, chosen)
    if files_of_ctranslate2(folder := Path(checkpoint).expanduser()):
        with _reporting_damage(folder):
            return import_ctranslate2(folder, chosen, precision)
    model = replace(load_model(checkpoint), precision=precision)
    try:
        model.network.to(chosen)
    except (RuntimeError, AssertionError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"device={device} is not usable: {cause}") from error
    if model.device.type == "meta":
        raise InputError(f"device={device} is not usable: it holds no numbers.")
    return model


# Building a user's own network may draw numbers, and must not move the caller's generator.
@seeded(0)
def load_model(checkpoint: str | Path) -> Model:
    """Ours or one of transformers, from a folder or the Hub: on the CPU, in evaluation mode."""
    files = _locate(checkpoint)
    file = files.first(CONFIG_FILE)
    if files_of_ctranslate2(file.parent):
        raise InputError(
            f"{files.name} is a CTranslate2 export, which only `translate` and `evaluate` run, "
            "from a folder. Give the model that it was exported from."
        )
    with _reporting_damage(files.name):
        config = json.loads(file.read_text(encoding="utf-8-sig"))
        foreign = import_marian if config.get("model_type") == MODEL_TYPE else import_bert
        is_ours = "format_version" in config
        model = _read_model(files, file, config) if is_ours else foreign(files, config)
        _check_parts_agree(model)
    return model


@contextmanager
def _reporting_damage(folder: str | Path) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        cause = " ".join(str(error).split())[:300]
        cause = f"{cause} is missing" if isinstance(error, KeyError) else cause
        raise InputError(f"The model folder {folder} is damaged ({cause}). Restore it.") from error


def upgrade(config: dict[str, Any], name: str) -> dict[str, Any]:
    """The config.json of any format, as today's."""
    if config["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"{name} has format version {config['format_version']}, and this heedful reads "
            f"up to version {FORMAT_VERSION}. Upgrade heedful."
        )
    settings = config["settings"]
    if config["task"] == "squad":  # version 1 always has an answer
        settings = {"unanswerable": "false"} | settings
    architecture = Architecture.stored(config["architecture"]).as_dict()
    return config | {"settings": settings, "architecture": architecture}


def _read_model(files: ModelFiles, config_file: Path, stored: dict[str, Any]) -> Model:
    config = upgrade(stored, files.name)
    vocabularies = [
        load_recorded(files.first(name), config["vocabularies"][name], config_file)
        for name in _VOCABULARY_FILES
        if name in config["vocabularies"]
    ]
    architecture = Architecture.of(config["architecture"])
    weights = load_file(files.first(WEIGHTS_FILE))
    network = build_for(architecture, weights, files.name)
    network.load_state_dict(weights)
    return Model(
        task=config["task"],
        architecture=architecture,
        network=network.eval(),
        vocabulary=vocabularies[0],
        target_vocabulary=vocabularies[-1],
        settings=config["settings"],
        info=config["info"],
        origin=files.name,
    )


def _check_parts_agree(model: Model) -> None:
    network, length, labels = model.network, model.max_length, model.labels
    longest = network.bert.config.max_positions if isinstance(network, Head) else length
    if not len(model.vocabulary.template.frame([])) < length <= longest:
        raise ValueError(f"max_length={length} does not fit the network")
    if isinstance(network, Head) and model.task != network.task:
        raise ValueError(f"the task is {model.task}, and the network is for {network.task}")
    outputs = getattr(model.architecture.head_config, "outputs", None)
    if outputs is not None and outputs != (1 if labels is None else len(labels)):
        raise ValueError(f"{len(labels or ()):,} labels for {outputs:,} outputs")
    settings = model.settings
    fitted = settings.get("calibration", {}).get("bias"), settings.get("decision_offsets")
    if any(each is not None and len(each) != outputs for each in fitted):
        raise ValueError("the calibration or the decision is for another number of labels")


def _locate(checkpoint: str | Path) -> ModelFiles:
    path = Path(checkpoint).expanduser()
    for folder in (path / MODEL_FOLDER, path):
        if (folder / CONFIG_FILE).is_file():
            return ModelFiles(folder)
    if path.is_file():
        raise InputError(
            f"{checkpoint} is a file. Give the run folder, or the {MODEL_FOLDER} folder inside it."
        )
    if path.is_dir():
        raise InputError(
            f"{checkpoint} holds no model: it has no {CONFIG_FILE} and no {MODEL_FOLDER}/. "
            "A run writes its model when it first validates."
        )
    return HubFiles(str(checkpoint), "run folder or model folder")
