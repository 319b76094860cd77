"""An imported encoder with no head of ours, to embed text with or to fine-tune."""

from dataclasses import dataclass
from typing import ClassVar

from torch import nn

from heedful.pipeline.networks.bert import Encoder
from heedful.pipeline.networks.heads.base import POOLER, Foreign, Head, HeadConfig, Imported, Part


@dataclass(frozen=True, kw_only=True)
class HeadlessConfig(HeadConfig):
    pooler: bool


class Headless(Head):
    name = task = "encoder"
    config_type = HeadlessConfig
    parts: ClassVar[dict[str, Part]] = {"pooler": POOLER}
    huggingface_class = "Model"
    import_rank = 2

    def __init__(self, encoder: Encoder, config: HeadlessConfig) -> None:
        super().__init__(encoder, config)
        width = encoder.config.width
        self.pooler = nn.Linear(width, width) if config.pooler else None

    @classmethod
    def from_huggingface(cls, checkpoint: Foreign) -> Imported:
        return Imported(HeadlessConfig(pooler=checkpoint.has(POOLER)))
