"""What BERT's tasks share: the encoder's settings, and taking over the weights of another BERT."""

import logging
from typing import Any

import torch

from heedful.pipeline.interchange.model import Model
from heedful.pipeline.interchange.own_networks import is_own
from heedful.pipeline.tasks.base import Task
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.storage.prepared import PreparedFolder

log = logging.getLogger(__name__)

_OF_A_HEAD = ("network", "next_sentence", "outputs", "mean", "deviation", "pooler")
_POSITIONS = "bert.positions.weight"
_PARTS = {
    **dict.fromkeys(("transform", "transform_norm", "word_bias"), "masked-LM head"),
    "pooler": "pooler",
    "next_sentence": "next-sentence head",
    "classifier": "output layer",
    "span": "answer head",
}


class BertTask(Task):
    @staticmethod
    def encoder(data: PreparedFolder, preset: dict[str, Any], *, pairs: bool) -> dict[str, Any]:
        """The arguments of `Bert` for this data."""
        if not preset["network"].startswith("bert") or is_own(preset["network"]):
            raise InputError(
                f"{data.path} holds {data.task} data, which needs a BERT: model=bert_tiny, "
                "bert_mini, bert_small, bert_base or bert_large."
            )
        if pairs and preset["segment_types"] < 2:
            raise InputError("Sentence pairs need model.segment_types of at least 2.")
        return {key: value for key, value in preset.items() if key not in _OF_A_HEAD} | {
            "vocab_size": max(preset.get("vocab_size", 0), len(data.vocabulary)),
            "max_positions": max(preset["max_positions"], data.settings["max_length"]),
        }

    @classmethod
    @torch.no_grad()
    def take_weights(cls, model: Model, init: Model) -> None:
        """The encoder, and each part of the head that `init` has trained for the same purpose."""
        theirs = {name: w.data for name, w in init.network.named_parameters() if w.requires_grad}
        ours = {name: w for name, w in model.network.named_parameters() if w.requires_grad}
        rows = _rows_of_labels(model, init)
        for name in theirs.keys() & {"classifier.weight", "classifier.bias"}:
            layer = theirs.pop(name)
            if rows is not None:
                theirs[name] = layer[rows]
        had, has = len(theirs[_POSITIONS]), len(ours[_POSITIONS])
        if has > had:
            # Copies keep what heads have learnt about neighbours, which random rows would not.
            theirs[_POSITIONS] = theirs[_POSITIONS][torch.arange(has) % had]
            log.info(f"Positions {had:,} to {has - 1:,} start as copies of the earlier ones.")
        for name in ours.keys() & theirs.keys():
            ours[name].copy_(theirs[name])
        if new := {_PARTS[name.partition(".")[0]]: None for name in ours if name not in theirs}:
            log.info(f"Starting from {init.origin}, with a new {' and a new '.join(new)}.")


def _rows_of_labels(model: Model, init: Model) -> list[int] | None:
    """Where the output layer of `init` has each of the model's labels, if it has them all."""
    ours, theirs = model.info.get("labels"), init.info.get("labels")
    if model.task != init.task or not ours or not theirs or not set(ours) <= set(theirs):
        return None
    return [theirs.index(label) for label in ours]
