"""Section 4.1 of the BERT paper: a class or a value for a text or a pair."""

from dataclasses import dataclass
from typing import Any, ClassVar

from torch import Tensor, nn

from heedful.pipeline.networks.bert import Encoder
from heedful.pipeline.networks.heads.base import (
    CLASSIFIER,
    POOLER,
    TRANSFORM,
    Foreign,
    Head,
    HeadConfig,
    Imported,
    Part,
)
from heedful.pipeline.networks.pooling import pooled
from heedful.pipeline.ops.dropout import Dropout
from heedful.pipeline.ops.encoder_input import EncoderInput, Windows
from heedful.pipeline.ops.filler import NO_FILLER, Filler
from heedful.pipeline.ops.packed import Ints, Packed, pad, starts_of
from heedful.pipeline.ops.precision import in_full_precision
from heedful.pipeline.schema import Count


@dataclass(frozen=True, kw_only=True)
class ClassificationHeadConfig(HeadConfig):
    """One output is a regression, learnt in standard units so that one learning rate suits all."""

    outputs: Count
    mean: float = 0.0
    deviation: float = 1.0


class ClassificationHead(Head):
    """logits = W tanh(W' c), where c is the state of [CLS]. DistilBERT has ReLU for tanh.

    ModernBERT has logits = W norm(gelu(W' c)), where c may also be the mean of all states.
    """

    name = task = "classification"
    config_type = ClassificationHeadConfig
    config: ClassificationHeadConfig
    parts: ClassVar[dict[str, Part]] = {**TRANSFORM, "pooler": POOLER, "classifier": CLASSIFIER}
    huggingface_class = "ForSequenceClassification"
    onnx_outputs = ("logits",)

    def __init__(self, encoder: Encoder, config: ClassificationHeadConfig) -> None:
        super().__init__(encoder, config)
        if encoder.config.transforms_for_every_task:
            self.add_transform()
        else:
            self.pooler = nn.Linear(encoder.config.width, encoder.config.width)
            self.activation = encoder.config.pooler_activation()
        self.dropout = Dropout(encoder.config.dropout)
        self.classifier = nn.Linear(encoder.config.width, config.outputs)
        self.init_parts()

    @classmethod
    def inputs(
        cls, batch: Packed, segments: Ints, marked: Ints | None = None, filler: Filler = NO_FILLER
    ) -> EncoderInput:
        return EncoderInput.of_windows(batch, segments, filler, cls.rows)

    @staticmethod
    def rows(batch: Packed, marked: Ints | None) -> Ints:
        return starts_of(batch.lengths)

    def forward(self, inputs: EncoderInput) -> Tensor:
        """(texts, outputs); for regression, in standard units."""
        if self.bert.config.pools_by_mean:
            states = pooled(*pad(self.bert(inputs._replace(rows=None)), inputs.sequences), "mean")
        else:
            states = self.bert(inputs)
        logits = self.logits(states)
        return logits if inputs.windows is None else self.of_whole_texts(logits, inputs.windows)

    def of_whole_texts(self, logits: Tensor, windows: Windows) -> Tensor:
        """A class's logit is a soft maximum, since one window may decide. A value is the mean."""
        return windows.mean(logits) if self.is_regression else windows.log_mean_exp(logits)

    @property
    def is_regression(self) -> bool:
        return self.config.outputs == 1

    def logits(self, texts: Tensor) -> Tensor:
        if self.transform is None:
            texts = self.activation(in_full_precision(self.pooler, texts))
        return in_full_precision(self.classifier, self.dropout(self.transformed(texts)))

    def in_label_units(self, logits: Tensor) -> Tensor:
        return logits * self.config.deviation + self.config.mean

    def from_padded(self, states: Tensor, visible: Tensor) -> tuple[Tensor, ...]:
        texts = pooled(states, ~visible, "mean" if self.bert.config.pools_by_mean else "cls")
        return (self.in_label_units(self.logits(texts)),)

    def from_exported(self, outputs: list[Tensor], inputs: EncoderInput) -> Tensor:
        return (outputs[0] - self.config.mean) / self.config.deviation

    @classmethod
    def from_huggingface(cls, checkpoint: Foreign) -> Imported | None:
        labels = checkpoint.labels_if_it_is(cls)
        classes = labels if len(labels) > 1 else None
        if not labels or checkpoint.config.get("problem_type") not in (None, _problem(classes)):
            return None
        return Imported(ClassificationHeadConfig(outputs=len(labels)), classes, {"windows": True})

    def huggingface_config(self, labels: list[str] | None) -> dict[str, Any]:
        return super().huggingface_config(labels or ["value"]) | {"problem_type": _problem(labels)}

    def huggingface_weights(self) -> dict[str, Tensor]:
        return self.trained_weights() | {
            "classifier.weight": self.classifier.weight * self.config.deviation,
            "classifier.bias": self.in_label_units(self.classifier.bias),
        }


def _problem(classes: list[str] | None) -> str:
    return "regression" if classes is None else "single_label_classification"
