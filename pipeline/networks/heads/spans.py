"""Section 4.2 of the BERT paper: the span of a context that answers a question."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from heedful.pipeline.networks.bert import Encoder
from heedful.pipeline.networks.heads.base import (
    TRANSFORM,
    Foreign,
    Head,
    HeadConfig,
    Imported,
    Part,
)
from heedful.pipeline.ops.encoder_input import EncoderInput
from heedful.pipeline.ops.packed import Bounds, pad, unpad
from heedful.pipeline.ops.precision import in_full_precision
from heedful.preprocessing.tokenization.windows import WINDOW_TOKENS


class SpanHead(Head):
    """p(the answer starts at i) = softmax_i(S . t_i), and the same with E for its end."""

    name, task = "spans", "squad"
    parts: ClassVar[dict[str, Part]] = {**TRANSFORM, "span": Part("answer head", "qa_outputs")}
    huggingface_class = "ForQuestionAnswering"
    onnx_outputs = ("start_logits", "end_logits")

    def __init__(self, encoder: Encoder, config: HeadConfig) -> None:
        super().__init__(encoder, config)
        if encoder.config.transforms_for_every_task:
            self.add_transform()
        self.span = nn.Linear(encoder.config.width, 2)  # S and E
        self.init_parts()

    def forward(self, inputs: EncoderInput) -> Tensor:
        """(B, S, 2) log probabilities within each sequence, and -inf past its end."""
        return self._within_sequences(
            in_full_precision(self.span, self.transformed(self.bert(inputs))), inputs.sequences
        )

    def _within_sequences(self, logits: Tensor, sequences: Bounds) -> Tensor:
        logits, padding = pad(logits, sequences)
        return logits.masked_fill(padding[:, :, None], -torch.inf).log_softmax(1)

    def from_padded(self, states: Tensor, visible: Tensor) -> tuple[Tensor, ...]:
        return torch.unbind(self.span(self.transformed(states)), -1)

    def from_exported(self, outputs: list[Tensor], inputs: EncoderInput) -> Tensor:
        logits = unpad(torch.stack(outputs, -1), inputs.sequences, len(inputs.tokens))
        return self._within_sequences(logits, inputs.sequences)

    @classmethod
    def from_huggingface(cls, checkpoint: Foreign) -> Imported | None:
        found = checkpoint.has(cls.parts["span"])
        return Imported(HeadConfig(), None, {"max_length": WINDOW_TOKENS}) if found else None
