"""Encoders that are BERT's network with other settings. They learn from masked tokens alone."""

from dataclasses import dataclass
from typing import Annotated, ClassVar

from torch import nn

from heedful.pipeline.networks.bert import BertConfig
from heedful.pipeline.schema import Count, NotNegative, Range


@dataclass(frozen=True, kw_only=True)
class RobertaConfig(BertConfig):
    """Liu et al. (2019), and XLM-R of Conneau et al. (2020). Both texts of a pair are segment 0."""

    learns_next_sentence: ClassVar[bool] = False

    segment_types: Count = 1
    norm_epsilon: NotNegative = 1e-5


@dataclass(frozen=True, kw_only=True)
class DistilBertConfig(BertConfig):
    """Sanh et al. (2019). It has no segment embeddings."""

    learns_next_sentence: ClassVar[bool] = False
    pooler_activation: ClassVar[type[nn.Module]] = nn.ReLU

    segment_types: Annotated[int, Range(0, 0)] = 0
