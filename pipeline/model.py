"""A network with all that is needed to use it."""

import copy
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import wraps
from typing import Any, TypeVar, cast

import torch
from torch import nn

from heedful.pipeline.networks.heads.base import Head
from heedful.pipeline.networks.heads.embedding import EmbeddingHead, EmbeddingHeadConfig
from heedful.pipeline.networks.heads.headless import Headless
from heedful.pipeline.networks.registry import Architecture
from heedful.pipeline.ops.hardware import evaluating
from heedful.pipeline.schema import Precision
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.stages.squad import unanswerable_setting
from heedful.preprocessing.storage.prepared import PreparedFolder
from heedful.preprocessing.tokenization.embedders import SWITCHES, Embedding
from heedful.preprocessing.tokenization.extending import extends
from heedful.preprocessing.tokenization.vocabulary import Vocabulary

Method = TypeVar("Method", bound=Callable[..., Any])


@dataclass(kw_only=True)
class Model:
    task: str
    architecture: Architecture
    network: nn.Module
    vocabulary: Vocabulary
    target_vocabulary: Vocabulary  # the same object, unless the two sides have their own
    settings: dict[str, Any]  # of `prepare`, such as max_length and the columns; no paths
    info: dict[str, Any]  # what `prepare` found, such as the labels
    origin: str = "The model"  # for messages
    note_for_training: str = ""
    precision: Precision | None = None  # of inference; None is fp32, or the caller's autocast
    cuda_graphs: bool = False  # whether a GPU replays the steps of a search

    def __post_init__(self) -> None:
        if isinstance(self.network, EmbeddingHead):  # as a setting, it outlasts further pretraining
            self.settings = self.settings | {"embedding": asdict(self.network.config.embedding)}

    @property
    def device(self) -> torch.device:
        return next(self.network.parameters()).device

    @property
    def max_length(self) -> int:
        return int(self.settings["max_length"])

    @property
    def labels(self) -> list[str] | None:
        return self.info.get("labels")

    @property
    def head(self) -> Head:
        """The network, where it is an encoder with a head."""
        if not isinstance(self.network, Head):
            raise InputError(f"{self.origin} is a {self.task} model, and this needs a BERT.")
        return self.network

    @property
    def abstains(self) -> bool | None:
        """Whether it may find that a question has no answer. An imported model does not tell."""
        stated = unanswerable_setting(self.settings.get("unanswerable"))
        return False if stated is None and "max_answer" in self.settings else stated

    def set_unanswerable(self, value: str | bool | None) -> None:
        if (asked := unanswerable_setting(value)) is None:
            return
        if self.task != "squad":
            raise InputError(f"unanswerable= does not apply to a {self.task} model.")
        self.settings = self.settings | {"unanswerable": str(asked).lower()}

    def set_max_length(self, max_length: int | None) -> None:
        """Let a BERT read inputs of another length than its data had."""
        if max_length is None:
            return
        shortest = self.vocabulary.template.shortest_pair
        longest = self.head.bert.config.max_positions
        if not shortest <= max_length <= longest:
            raise InputError(f"max_length={max_length} must be between {shortest} and {longest:,}.")
        self.settings = self.settings | {"max_length": max_length}

    def as_embedder(self, pooling: str | None = None, normalize: bool | None = None) -> "Model":
        """On the same weights. None is the model's own way. Another `pooling` skips any Dense."""
        head, own = self.head, Embedding(**self.settings.get("embedding", {}))
        normalize = own.normalize if normalize is None else normalize
        embedding = replace(own, pooling=pooling or own.pooling, normalize=normalize)
        if not SWITCHES.keys() >= set(embedding.pooling.split("+")):
            choices = ", ".join(SWITCHES)
            raise InputError(f"pooling={embedding.pooling} is unknown. Choose from: {choices}.")
        if isinstance(head, EmbeddingHead) and pooling is None:
            head = copy.copy(head)
            head.config = replace(head.config, embedding=embedding)
        else:
            head = EmbeddingHead(head.bert, EmbeddingHeadConfig(embedding=embedding))
        architecture = replace(self.architecture, head=EmbeddingHead, head_config=head.config)
        return replace(self, task=head.task, architecture=architecture, network=head, info={})

    def require_task(self) -> None:
        if isinstance(self.network, Headless):
            raise InputError(
                f"{self.origin} is a BERT with no head for a task. Fine-tune it with "
                "`heedful train init=`, or embed text with `heedful predict embed=true`."
            )

    def require_vocabulary_of(self, data: PreparedFolder, *, or_more: bool = False) -> None:
        """`or_more` allows the words that `add_tokens=` adds."""
        for ours, theirs in (
            (self.vocabulary, data.vocabulary),
            (self.target_vocabulary, data.target_vocabulary),
        ):
            if not (extends(theirs, ours) if or_more else ours.fingerprint == theirs.fingerprint):
                raise InputError(
                    f"The vocabulary of {data.path} ({len(theirs):,} tokens) is not that of "
                    f"{self.origin} ({len(ours):,} tokens), so the same ids mean other tokens. "
                    f"Prepare the data with vocabulary={self.origin}."
                )


def inferring(method: Method) -> Method:
    """For a method that runs `self.model`: without gradients, and in the model's precision."""

    @wraps(method)
    def inside(self: Any, *arguments: Any, **options: Any) -> Any:
        with torch.no_grad(), evaluating(self.model.device, self.model.precision):
            return method(self, *arguments, **options)

    return cast(Method, inside)
