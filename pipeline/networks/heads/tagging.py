"""Section 5.3 of the BERT paper: a tag for each word, from its first piece."""

from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor, nn

from heedful.pipeline.networks.bert import Bert, init_as_published
from heedful.pipeline.networks.heads.base import (
    CLASSIFIER,
    Foreign,
    Head,
    HeadConfig,
    Imported,
    Part,
)
from heedful.pipeline.ops.dropout import Dropout
from heedful.pipeline.ops.encoder_input import EncoderInput
from heedful.pipeline.ops.precision import in_full_precision
from heedful.pipeline.schema import Count


@dataclass(frozen=True, kw_only=True)
class TaggingHeadConfig(HeadConfig):
    outputs: Count


class TaggingHead(Head):
    """logits = W t, for the state t of each marked row."""

    name = task = "tagging"
    config_type = TaggingHeadConfig
    parts: ClassVar[dict[str, Part]] = {"classifier": CLASSIFIER}
    huggingface_class = "ForTokenClassification"
    onnx_outputs = ("logits",)

    def __init__(self, encoder: Bert, config: TaggingHeadConfig) -> None:
        super().__init__(encoder, config)
        self.dropout = Dropout(encoder.config.dropout)
        self.classifier = nn.Linear(encoder.config.width, config.outputs)
        init_as_published(self.classifier)

    def forward(self, inputs: EncoderInput) -> Tensor:
        """(words, outputs)"""
        return in_full_precision(self.classifier, self.dropout(self.bert(inputs)))

    def from_padded(self, states: Tensor) -> tuple[Tensor, ...]:
        return (self.classifier(states),)

    @classmethod
    def from_huggingface(cls, checkpoint: Foreign) -> Imported | None:
        labels = checkpoint.labels_if_it_is(cls)
        return Imported(TaggingHeadConfig(outputs=len(labels)), labels) if labels else None
