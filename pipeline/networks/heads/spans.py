"""Section 4.2 of the BERT paper: the span of a context that answers a question."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from heedful.pipeline.networks.bert import Bert, init_as_published
from heedful.pipeline.networks.heads.base import Foreign, Head, HeadConfig, Imported, Part
from heedful.pipeline.ops.encoder_input import EncoderInput
from heedful.pipeline.ops.packed import pad
from heedful.pipeline.ops.precision import in_full_precision
from heedful.preprocessing.tokenization.windows import WINDOW_TOKENS


class SpanHead(Head):
    """p(the answer starts at i) = softmax_i(S . t_i), and the same with E for its end."""

    name, task = "spans", "squad"
    parts: ClassVar[dict[str, Part]] = {"span": Part("answer head", "qa_outputs")}
    huggingface_class = "ForQuestionAnswering"
    onnx_outputs = ("start_logits", "end_logits")

    def __init__(self, encoder: Bert, config: HeadConfig) -> None:
        super().__init__(encoder, config)
        self.span = nn.Linear(encoder.config.width, 2)  # S and E
        init_as_published(self.span)

    def forward(self, inputs: EncoderInput) -> Tensor:
        """(B, S, 2) log probabilities within each sequence, and -inf past its end."""
        logits, padding = pad(in_full_precision(self.span, self.bert(inputs)), inputs.sequences)
        return logits.masked_fill(padding[:, :, None], -torch.inf).log_softmax(1)

    def from_padded(self, states: Tensor) -> tuple[Tensor, ...]:
        return torch.unbind(self.span(states), -1)

    @classmethod
    def from_huggingface(cls, checkpoint: Foreign) -> Imported | None:
        found = checkpoint.has(cls.parts["span"])
        return Imported(HeadConfig(), None, {"max_length": WINDOW_TOKENS}) if found else None
