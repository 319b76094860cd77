"""Section 5.3 of the BERT paper: a tag for each word, from its first piece."""

from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor, nn

from heedful.pipeline.networks.bert import Encoder
from heedful.pipeline.networks.heads.base import (
    CLASSIFIER,
    TRANSFORM,
    Foreign,
    Head,
    HeadConfig,
    Imported,
    Part,
)
from heedful.pipeline.ops.dropout import Dropout
from heedful.pipeline.ops.encoder_input import EncoderInput
from heedful.pipeline.ops.packed import unpad
from heedful.pipeline.ops.precision import in_full_precision
from heedful.pipeline.schema import Count


@dataclass(frozen=True, kw_only=True)
class TaggingHeadConfig(HeadConfig):
    outputs: Count


class TaggingHead(Head):
    """logits = W t, for the state t of each marked row."""

    name = task = "tagging"
    config_type = TaggingHeadConfig
    parts: ClassVar[dict[str, Part]] = {**TRANSFORM, "classifier": CLASSIFIER}
    huggingface_class = "ForTokenClassification"
    onnx_outputs = ("logits",)

    def __init__(self, encoder: Encoder, config: TaggingHeadConfig) -> None:
        super().__init__(encoder, config)
        if encoder.config.transforms_for_every_task:
            self.add_transform()
        self.dropout = Dropout(encoder.config.dropout)
        self.classifier = nn.Linear(encoder.config.width, config.outputs)
        self.init_parts()

    def forward(self, inputs: EncoderInput) -> Tensor:
        """(words, outputs)"""
        states = self.transformed(self.bert(inputs))
        return in_full_precision(self.classifier, self.dropout(states))

    def from_padded(self, states: Tensor, visible: Tensor) -> tuple[Tensor, ...]:
        return (self.classifier(self.transformed(states)),)

    def from_exported(self, outputs: list[Tensor], inputs: EncoderInput) -> Tensor:
        assert inputs.rows is not None
        logits = unpad(outputs[0], inputs.sequences, len(inputs.tokens))
        return logits[inputs.rows.ascending[inputs.rows.order]]

    @classmethod
    def from_huggingface(cls, checkpoint: Foreign) -> Imported | None:
        labels = checkpoint.labels_if_it_is(cls)
        return Imported(TaggingHeadConfig(outputs=len(labels)), labels) if labels else None
