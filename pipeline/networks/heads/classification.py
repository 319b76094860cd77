"""Section 4.1 of the BERT paper: a class or a value for a text or a pair."""

from dataclasses import dataclass
from typing import Any, ClassVar

from torch import Tensor, nn

from heedful.pipeline.networks.bert import Bert, init_as_published
from heedful.pipeline.networks.heads.base import (
    CLASSIFIER,
    POOLER,
    Foreign,
    Head,
    HeadConfig,
    Imported,
    Part,
)
from heedful.pipeline.ops.dropout import Dropout
from heedful.pipeline.ops.encoder_input import EncoderInput
from heedful.pipeline.ops.packed import Ints, Packed, starts_of
from heedful.pipeline.ops.precision import in_full_precision
from heedful.pipeline.schema import Count


@dataclass(frozen=True, kw_only=True)
class ClassificationHeadConfig(HeadConfig):
    """One output is a regression, learnt in standard units so that one learning rate suits all."""

    outputs: Count
    mean: float = 0.0
    deviation: float = 1.0


class ClassificationHead(Head):
    """logits = W tanh(W' c), where c is the state of [CLS]. DistilBERT has ReLU for tanh."""

    name = task = "classification"
    config_type = ClassificationHeadConfig
    config: ClassificationHeadConfig
    parts: ClassVar[dict[str, Part]] = {"pooler": POOLER, "classifier": CLASSIFIER}
    huggingface_class = "ForSequenceClassification"
    onnx_outputs = ("logits",)

    def __init__(self, encoder: Bert, config: ClassificationHeadConfig) -> None:
        super().__init__(encoder, config)
        self.pooler = nn.Linear(encoder.config.width, encoder.config.width)
        self.activation = encoder.config.pooler_activation()
        self.dropout = Dropout(encoder.config.dropout)
        self.classifier = nn.Linear(encoder.config.width, config.outputs)
        init_as_published(nn.ModuleList([self.pooler, self.classifier]))

    @staticmethod
    def rows(batch: Packed, marked: Ints | None) -> Ints:
        return starts_of(batch.lengths)

    def forward(self, inputs: EncoderInput) -> Tensor:
        """(B, outputs); for regression, in standard units."""
        return self.logits(self.bert(inputs))

    def logits(self, first: Tensor) -> Tensor:
        pooled = self.dropout(self.activation(in_full_precision(self.pooler, first)))
        return in_full_precision(self.classifier, pooled)

    def in_label_units(self, logits: Tensor) -> Tensor:
        return logits * self.config.deviation + self.config.mean

    def from_padded(self, states: Tensor) -> tuple[Tensor, ...]:
        return (self.in_label_units(self.logits(states[:, 0])),)

    @classmethod
    def from_huggingface(cls, checkpoint: Foreign) -> Imported | None:
        labels = checkpoint.labels_if_it_is(cls)
        classes = labels if len(labels) > 1 else None
        if not labels or checkpoint.config.get("problem_type") not in (None, _problem(classes)):
            return None
        return Imported(ClassificationHeadConfig(outputs=len(labels)), classes)

    def huggingface_config(self, labels: list[str] | None) -> dict[str, Any]:
        return super().huggingface_config(labels or ["value"]) | {"problem_type": _problem(labels)}

    def huggingface_weights(self) -> dict[str, Tensor]:
        return self.trained_weights() | {
            "classifier.weight": self.classifier.weight * self.config.deviation,
            "classifier.bias": self.in_label_units(self.classifier.bias),
        }


def _problem(classes: list[str] | None) -> str:
    return "regression" if classes is None else "single_label_classification"
