"""Weights for the entries that `add_tokens=` gave a vocabulary."""

import logging

import torch
from torch import Tensor

from heedful.pipeline.model import Model
from heedful.pipeline.networks.heads.base import Head
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.tokenization.extending import pieces_of_new_entries

log = logging.getLogger(__name__)

_SOURCE, _TARGET = "embeddings.source.weight", "embeddings.target.weight"
# Those with a row for each entry. All but `_SOURCE` follow the target's vocabulary.
_BY_ENTRY = (
    _SOURCE,
    _TARGET,
    "embeddings.output.weight",
    "embeddings.output_bias",
    "bert.words.weight",
    "word_bias",
)


@torch.no_grad()
def with_new_words(weights: dict[str, Tensor], init: Model, model: Model) -> dict[str, Tensor]:
    """Those of `init`, for the model's vocabulary. A new word starts as the mean of its pieces."""
    weights, ours = dict(weights), model.network.state_dict()
    if _SOURCE in ours and _SOURCE not in weights:  # the two sides got other words
        weights[_SOURCE] = weights[_TARGET]
    for name in (name for name in _BY_ENTRY if name in weights and name in ours):
        old, new = (m.vocabulary if name == _SOURCE else m.target_vocabulary for m in (init, model))
        if len(new) > len(old):
            known = weights[name]
            means = [known[ids].mean(0) for ids in pieces_of_new_entries(new, old)]
            weights[name] = torch.cat([known[: len(old)], torch.stack(means), known[len(new) :]])
    if not isinstance(model.network, Head):
        for name in (name for name in ours if ours[name].shape != weights[name].shape):
            raise InputError(f"{name} of {init.origin} cannot grow. Prepare without add_tokens=.")
    if count := len(model.target_vocabulary) - len(init.target_vocabulary):
        log.info(f"New entries, which start as the mean of their pieces: {count:,}.")
    return weights
