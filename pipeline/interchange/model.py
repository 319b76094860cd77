"""A network with all that is needed to use it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from heedful.pipeline.interchange.own_networks import is_own, own_network
from heedful.pipeline.networks import heads
from heedful.pipeline.networks.bert import Bert
from heedful.pipeline.networks.recurrent import Recurrent
from heedful.pipeline.networks.transformer import Transformer
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.stages.base import Stage
from heedful.preprocessing.tokenization.vocabulary import Vocabulary

# A config.json names one of these, or a user's own class.
NETWORKS: dict[str, Callable[..., nn.Module]] = {
    "recurrent": Recurrent,
    "transformer": Transformer,
    "bert_pretraining": heads.BertForPretraining,
    "bert_classification": heads.BertForClassification,
    "bert_spans": heads.BertForSpans,
    "bert_tagging": heads.BertForTagging,
    "bert_encoder": heads.BertWithoutHead,
}
NO_TASK = "encoder"  # the `task` of an imported BERT that has no head of ours


@dataclass(kw_only=True)
class Model:
    task: str
    architecture: dict[str, Any]  # "network", its name, and that network's arguments
    network: nn.Module
    vocabulary: Vocabulary
    target_vocabulary: Vocabulary  # the same object, unless the two sides have their own
    settings: dict[str, Any]  # of `prepare`, such as max_length and the columns; no paths
    info: dict[str, Any]  # what `prepare` found, such as the labels
    origin: str = "The model"  # for messages

    @property
    def device(self) -> torch.device:
        return next(self.network.parameters()).device

    @property
    def bert(self) -> Bert:
        encoder = getattr(self.network, "bert", None)
        if not isinstance(encoder, Bert):
            raise InputError(f"{self.origin} is a {self.task} model, and this needs a BERT.")
        return encoder

    def set_max_length(self, max_length: int | None) -> None:
        """Let a BERT read inputs of another length than its data had."""
        if max_length is None:
            return
        shortest, longest = Stage.shortest_max_length, self.bert.positions.num_embeddings
        if not shortest <= max_length <= longest:
            raise InputError(f"max_length={max_length} must be between {shortest} and {longest:,}.")
        self.settings = self.settings | {"max_length": max_length}

    def require_head(self) -> None:
        if self.task == NO_TASK:
            raise InputError(
                f"{self.origin} is a BERT with no head for a task. Fine-tune it with "
                "`heedful train init=`, or embed text with `heedful predict embed=true`."
            )


def build_network(architecture: dict[str, Any]) -> nn.Module:
    arguments = dict(architecture)
    name = arguments.pop("network")
    for key, value in arguments.items():
        if type(value) is int and value < 1 and key != "dropout":
            raise InputError(f"model.{key}={value} must be at least 1.")
    build = own_network(name) if is_own(name) else NETWORKS[name]
    try:
        return build(**arguments)
    except (ValueError, TypeError) as error:
        raise InputError(f"The model's settings do not make a network: {error}") from error
