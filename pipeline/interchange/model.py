"""A network with all that is needed to use it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from pipeline.networks.heads import BertForPretraining
from pipeline.networks.recurrent import Recurrent
from pipeline.networks.transformer import Transformer
from preprocessing.errors import InputError
from preprocessing.vocabulary import Vocabulary

# A config.json names one of these, and never code to import.
NETWORKS: dict[str, Callable[..., nn.Module]] = {
    "recurrent": Recurrent,
    "transformer": Transformer,
    "bert_pretraining": BertForPretraining,
}


@dataclass(kw_only=True)
class Model:
    task: str
    architecture: dict[str, Any]  # "network", a key of NETWORKS, and that network's arguments
    network: nn.Module
    vocabulary: Vocabulary
    target_vocabulary: Vocabulary  # the same object, unless the two sides have their own
    settings: dict[str, Any]  # of `prepare`, such as max_length and the columns; no paths
    info: dict[str, Any]  # what `prepare` found, such as the labels
    origin: str = "The model"  # for messages

    @property
    def device(self) -> torch.device:
        return next(self.network.parameters()).device


def build_network(architecture: dict[str, Any]) -> nn.Module:
    arguments = dict(architecture)
    name = arguments.pop("network")
    for key, value in arguments.items():
        if type(value) is int and value < 1 and key != "dropout":
            raise InputError(f"model.{key}={value} must be at least 1.")
    try:
        return NETWORKS[name](**arguments)
    except (ValueError, TypeError) as error:
        raise InputError(f"The model's settings do not make a network: {error}") from error
