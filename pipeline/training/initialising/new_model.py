"""The model that a run starts with: from `model=`, or from the checkpoint of `init=`."""

import logging
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import fields
from typing import Any

import torch

from heedful.pipeline.model import Model
from heedful.pipeline.networks.heads.base import Head
from heedful.pipeline.networks.heads.pretraining import PretrainingHead
from heedful.pipeline.networks.registry import Architecture, parse_name
from heedful.pipeline.ops.hardware import seeded
from heedful.pipeline.ops.skip_init import SkipInit
from heedful.pipeline.tasks.base import Task
from heedful.pipeline.training.initialising.new_words import with_new_words
from heedful.preprocessing.cleaning.labels import label_key
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.languages import are_opposite, languages_in
from heedful.preprocessing.storage.prepared import PreparedFolder

log = logging.getLogger(__name__)

_NOT_FOR_A_MODEL = ("out", "vocabulary", "vocab_size", "valid_size", "workers", "overwrite")
_FREE_AFTER_TRAINING = ("dropout", "start")  # trained weights fit whatever these are
_POSITIONS = "bert.positions.weight"


def architecture_for(
    task: type[Task], data: PreparedFolder, asked: Mapping[str, Any], init: Model | None
) -> Architecture:
    """`asked` are the user's `model` settings, whose dropout may be null."""
    asked = {key: value for key, value in asked.items() if (key, value) != ("dropout", None)}
    if init is None:
        return task.architecture(
            data, Architecture.of({"vocab_size": len(data.vocabulary)} | asked)
        )
    init.require_vocabulary_of(data, or_more=True)
    if are_opposite(ours := languages_in(data.info), theirs := languages_in(init.info)):
        raise InputError(
            f"{data.path} is {' to '.join(ours)}, and init={init.origin} translates "
            f"{' to '.join(theirs)}. Prepare the data with vocabulary={init.origin}, which turns a "
            "table round, or with source= and target= swapped. For a new model in the other "
            "direction, leave init= out."
        )
    _check_repeats(init, asked)
    if init.note_for_training:
        log.info(init.note_for_training)
    return task.architecture(data, init.architecture)


def new_model(
    task: type[Task],
    data: PreparedFolder,
    architecture: Architecture,
    init: Model | None,
    seed: int,
) -> Model:
    private = (*task.stage.file_settings, "add_tokens", *_NOT_FOR_A_MODEL)
    with seeded(seed):
        with nullcontext() if init is None else SkipInit():
            network = architecture.build()
        if init is not None and isinstance(network, Head):
            network.init_parts()
    model = Model(
        task=data.task,
        architecture=architecture,
        network=network,
        vocabulary=data.vocabulary,
        target_vocabulary=data.target_vocabulary,
        settings={key: value for key, value in data.settings.items() if key not in private},
        info=data.info,
    )
    if init is None or has_new_parts(model, init):
        task.start_from_data(model, data)
    if init is not None and isinstance(network, Head):
        _take_encoder_and_head(model, init)
    elif init is not None:
        network.load_state_dict(with_new_words(init.network.state_dict(), init, model))
    return model


def inherited_settings(init: Model, data: PreparedFolder) -> dict[str, Any]:
    """Pretraining on short instances leaves the length that a model reads, and how it embeds."""
    if data.task != PretrainingHead.task:
        return {}
    kept = {"max_length": max(init.max_length, data.settings["max_length"])}
    return kept | {key: value for key, value in init.settings.items() if key == "embedding"}


def _check_repeats(init: Model, asked: dict[str, Any]) -> None:
    """With `init=`, the `model` settings may repeat its architecture but not change it."""
    found = init.architecture.as_dict()
    family, head = parse_name(asked.get("network", found["network"]))
    if head is not None and "network" in asked:  # as in a run's config.yaml; the data sets the head
        of_head = {field.name for field in fields(head.config_type)}
        asked = {key: value for key, value in asked.items() if key not in of_head}
    if family == init.architecture.family:
        typed = Architecture.of(found | asked | {"network": found["network"]}).as_dict()
        asked = {key: typed[key] for key in asked if key not in _FREE_AFTER_TRAINING}
    for key, value in asked.items():
        if value != found.get(key):
            raise InputError(
                f"model.{key}={value} contradicts init={init.origin}, which has {found.get(key)}. "
                "The checkpoint sets the architecture: leave the model settings out."
            )


def has_new_parts(model: Model, init: Model) -> bool:
    """Whether a part of its head starts from random weights."""
    if not isinstance(model.network, Head):
        return False
    return not model.head.trained_weights().keys() <= _inherited(model, init).keys()


def _inherited(model: Model, init: Model) -> dict[str, torch.Tensor]:
    """The encoder, and each part of the head that `init` has trained for the same purpose."""
    theirs, parts = init.head.trained_weights(), model.head.parts
    rows = _rows_of_labels(model, init)
    for name in [*theirs]:
        if (part := parts.get(name.partition(".")[0])) and part.by_label:
            weight = theirs.pop(name)
            theirs |= {} if rows is None else {name: weight[rows]}
    return theirs


@torch.no_grad()
def _take_encoder_and_head(model: Model, init: Model) -> None:
    ours, parts = model.head.trained_weights(), model.head.parts
    theirs = with_new_words(_inherited(model, init), init, model)
    had, has = (len(each.get(_POSITIONS, ())) for each in (theirs, ours))
    if has > had:
        # Copies keep what heads have learnt about neighbours, which random rows would not.
        theirs[_POSITIONS] = theirs[_POSITIONS][torch.arange(has) % had]
        log.info(f"Positions {had:,} to {has - 1:,} start as copies of the earlier ones.")
    for name in ours.keys() & theirs.keys():
        ours[name].copy_(theirs[name])
    if new := {parts[name.partition(".")[0]].description: 0 for name in ours if name not in theirs}:
        log.info(f"Starting from {init.origin}, with a new {' and a new '.join(new)}.")
    else:
        log.info(f"Starting from {init.origin}, with its head.")


def _rows_of_labels(model: Model, init: Model) -> list[int] | None:
    """Where the output layer of `init` has each of the model's labels, if it has them all."""
    ours, theirs = model.labels or [], init.labels or []
    if not set(ours) <= set(theirs):  # a published model may have them in capitals
        ours, theirs = ([label_key(label) for label in each] for each in (ours, theirs))
    if model.task != init.task or bool(ours) != bool(theirs) or not set(ours) <= set(theirs):
        return None
    return [theirs.index(label) for label in ours] or [0]  # real values have one row
