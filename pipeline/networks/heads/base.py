"""What a head tells the rest of heedful about itself."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

from torch import Tensor, nn

from heedful.pipeline.networks.bert import Encoder, init_as_published
from heedful.pipeline.networks.network import Network
from heedful.pipeline.ops.encoder_input import EncoderInput
from heedful.pipeline.ops.filler import NO_FILLER, Filler
from heedful.pipeline.ops.packed import Ints, Packed


@dataclass(frozen=True, kw_only=True)
class HeadConfig:
    """A subclass's fields are stored beside the encoder's."""


class Part(NamedTuple):
    """A module or parameter of a head."""

    description: str  # for a message
    huggingface_name: str
    by_label: bool = False  # it has a row for each label


POOLER = Part("pooler", "bert.pooler.dense")
CLASSIFIER = Part("output layer", "classifier", by_label=True)
TRANSFORM = {
    "transform": Part("masked-LM head", "cls.predictions.transform.dense"),
    "transform_norm": Part("masked-LM head", "cls.predictions.transform.LayerNorm"),
}


class Foreign(NamedTuple):
    """A checkpoint that transformers saved, with its tensors under the names of a BERT's."""

    config: Mapping[str, Any]
    tensors: Mapping[str, Tensor]

    def has(self, part: Part) -> bool:
        return not {part.huggingface_name, f"{part.huggingface_name}.weight"}.isdisjoint(
            self.tensors
        )

    def labels_if_it_is(self, head: type["Head"]) -> list[str]:
        """Those of its output layer, if it has one and calls itself that head."""
        classes = self.config.get("architectures") or []
        if not (self.has(CLASSIFIER) and any(c.endswith(head.huggingface_class) for c in classes)):
            return []
        names, outputs = self.config.get("id2label") or {}, len(self.tensors["classifier.weight"])
        return [str(names.get(str(n), f"LABEL_{n}")) for n in range(outputs)]


@dataclass(frozen=True)
class Imported:
    config: HeadConfig
    labels: list[str] | None = None
    settings: dict[str, Any] = field(default_factory=dict)  # of `prepare`, as its data would have


class Head(Network):
    name: ClassVar[str]  # a model folder names the network FAMILY_NAME
    task: ClassVar[str]
    config_type: ClassVar[type[HeadConfig]] = HeadConfig
    parts: ClassVar[dict[str, Part]]  # by attribute
    huggingface_class: ClassVar[str]  # after the encoder's name
    import_rank: ClassVar[int] = 0  # of the heads that a checkpoint has, the lowest is taken
    onnx_outputs: ClassVar[tuple[str, ...]] = ()  # none where it cannot be exported

    def __init__(self, encoder: Encoder, config: Any) -> None:
        super().__init__()
        self.bert, self.config = encoder, config
        self.transform: nn.Linear | None = None

    def repeated_blocks(self) -> list[nn.Module]:
        return [*self.bert.blocks]

    def freezable_parts(self) -> tuple[list[nn.Parameter], list[nn.Module]]:
        named, later = self.bert.named_parameters(), ("blocks.", "final_norm.")
        return [each for name, each in named if not name.startswith(later)], [*self.bert.blocks]

    def add_transform(self) -> None:
        """The parts of TRANSFORM, which are pretrained with the masked LM."""
        encoder = self.bert.config
        self.transform = nn.Linear(encoder.width, encoder.width, bias=encoder.has_biases)
        self.transform_norm = encoder.norm()

    def init_parts(self) -> None:
        init_as_published(nn.ModuleList(part for part in self.children() if part is not self.bert))

    def transformed(self, states: Tensor) -> Tensor:
        """norm(gelu(W t)), in a head that has those parts."""
        if self.transform is None:
            return states
        hidden: Tensor = self.transform_norm(nn.functional.gelu(self.transform(states)))
        return hidden

    @classmethod
    def inputs(
        cls, batch: Packed, segments: Ints, marked: Ints | None = None, filler: Filler = NO_FILLER
    ) -> EncoderInput:
        """The argument of `forward`. `marked` are the rows that have a label of their own."""
        return EncoderInput.of(batch, segments, marked, filler, cls.rows)

    @staticmethod
    def rows(batch: Packed, marked: Ints | None) -> Ints | None:
        """The rows of the encoder's output that the head reads. None is all."""
        return marked

    def from_padded(self, states: Tensor, visible: Tensor) -> tuple[Tensor, ...]:
        """The `onnx_outputs`, from (B, S, D) states and a (B, S) mask that is False at padding."""
        raise NotImplementedError

    def from_exported(self, outputs: list[Tensor], inputs: EncoderInput) -> Tensor:
        """What `forward` gives, from the `onnx_outputs` of the same sequences."""
        raise NotImplementedError

    @property
    def idle_parts(self) -> tuple[str, ...]:
        """Those that exist and were never trained, so that nothing may take them over."""
        return ()

    def trained_weights(self) -> dict[str, Tensor]:
        named = self.named_parameters()
        return {name: w for name, w in named if name.partition(".")[0] not in self.idle_parts}

    @classmethod
    def from_huggingface(cls, checkpoint: Foreign) -> Imported | None:
        """None unless the checkpoint has this head."""
        return None

    def huggingface_config(self, labels: list[str] | None) -> dict[str, Any]:
        """What the head adds to the exported config.json of a BERT."""
        ids = {label: number for number, label in enumerate(labels or ())}
        names = {"id2label": dict(enumerate(ids)), "label2id": ids} if labels else {}
        return {"architectures": [f"Bert{self.huggingface_class}"], **names}

    def huggingface_weights(self) -> dict[str, Tensor]:
        """Under our names, with the values that transformers' class needs."""
        return self.trained_weights()
