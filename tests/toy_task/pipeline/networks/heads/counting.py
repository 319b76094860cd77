from typing import ClassVar

from torch import nn

from heedful.pipeline.networks.heads.base import Head, Part
from heedful.pipeline.ops.packed import starts_of


class CountingHead(Head):
    """log rate = w . c, for a Poisson distribution."""

    name = task = "counting"
    parts: ClassVar = {"rate": Part("counting head", "rate")}
    huggingface_class = "ForCounting"
    onnx_outputs = ("log_rate",)

    def __init__(self, encoder, config):
        super().__init__(encoder, config)
        self.rate = nn.Linear(encoder.config.width, 1)

    @staticmethod
    def rows(batch, marked):
        return starts_of(batch.lengths)

    def forward(self, inputs):
        return self.rate(self.bert(inputs))[:, 0]

    def from_padded(self, states, visible):
        return (self.rate(states[:, 0]),)
