"""Reimers and Gurevych (2019): a text's vector, to be compared with others by the cosine."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from heedful.pipeline.networks.bert import Encoder
from heedful.pipeline.networks.heads.base import POOLER, Head, HeadConfig, Part
from heedful.pipeline.networks.pooling import packed_mean, pooled
from heedful.pipeline.ops.encoder_input import EncoderInput
from heedful.pipeline.ops.packed import Ints, Packed, pad, starts_of
from heedful.preprocessing.tokenization.embedders import Embedding

ACTIVATIONS = {x.__name__: x for x in (nn.Identity, nn.Tanh, nn.ReLU, nn.GELU, nn.Sigmoid, nn.SiLU)}


@dataclass(frozen=True, kw_only=True)
class EmbeddingHeadConfig(HeadConfig):
    embedding: Embedding
    dense: list[dict[str, Any]] = field(default_factory=list)  # outputs, bias and activation
    pooler: bool = False  # an imported one, which only other heads would read


class EmbeddingHead(Head):
    """v = normalize(dense(pool(states))), where the last two may be absent."""

    name = task = "embedding"
    config_type = EmbeddingHeadConfig
    config: EmbeddingHeadConfig
    parts: ClassVar[dict[str, Part]] = {"pooler": POOLER, "dense": Part("Dense layer", "dense")}
    huggingface_class = "Model"
    onnx_outputs = ("last_hidden_state", "sentence_embedding")

    def __init__(self, encoder: Encoder, config: EmbeddingHeadConfig) -> None:
        super().__init__(encoder, config)
        width = encoder.config.width
        self.pooler = nn.Linear(width, width) if config.pooler else None
        self.dense, self.width = nn.ModuleList(), width * len(config.embedding.pooling.split("+"))
        for layer in config.dense:
            linear = nn.Linear(self.width, layer["outputs"], layer["bias"])
            self.dense.append(nn.Sequential(linear, ACTIVATIONS[layer["activation"]]()))
            self.width = linear.out_features

    @staticmethod
    def rows(batch: Packed, marked: Ints | None) -> Ints:
        return starts_of(batch.lengths)

    def forward(self, inputs: EncoderInput) -> Tensor:
        """(texts, width) in fp32."""
        if (pooling := self.config.embedding.pooling) == "cls":
            return self._projected(self.bert(inputs))
        states = self.bert(inputs._replace(rows=None)).float()
        if pooling == "mean":
            return self._projected(packed_mean(states, inputs.sequences))
        padded, padding = pad(states, inputs.sequences)
        return self.from_padded(padded, ~padding)[1]

    def _projected(self, vectors: Tensor) -> Tensor:
        for layer in self.dense:
            vectors = layer(vectors)
        vectors = vectors.float()
        return nn.functional.normalize(vectors) if self.config.embedding.normalize else vectors

    def from_padded(self, states: Tensor, visible: Tensor) -> tuple[Tensor, ...]:
        parts = [pooled(states, ~visible, x) for x in self.config.embedding.pooling.split("+")]
        return states, self._projected(torch.cat(parts, 1))

    def from_exported(self, outputs: list[Tensor], inputs: EncoderInput) -> Tensor:
        return outputs[1]

    def huggingface_weights(self) -> dict[str, Tensor]:
        """Each Dense layer has a file of its own."""
        return {k: v for k, v in self.trained_weights().items() if not k.startswith("dense.")}
