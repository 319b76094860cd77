"""How transformers stores each family of encoders: its settings, and its names beside BERT's."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

POSITIONS = "bert.positions.weight"


@dataclass(frozen=True, kw_only=True)
class Dialect:
    class_prefix: str  # of its classes
    prefix: str  # of the encoder's tensors
    settings: Mapping[str, tuple[str, Any]]  # a field of our config: its key, and the default there
    fixed: Mapping[str, Any]  # settings for which we have only the published choice
    dropouts: tuple[str, ...]  # besides the main one; the first is that of attention
    names: Mapping[str, str] = field(default_factory=dict)  # parts of BERT's names, and its own
    classifier_names: Mapping[str, str] = field(default_factory=dict)
    positions_follow_padding: bool = False

    def for_classes(self, classes: list[str]) -> Self:
        """With the names of these classes of transformers."""
        classifies = any(name.endswith("ForSequenceClassification") for name in classes)
        return replace(self, names={**self.names, **self.classifier_names}) if classifies else self

    def from_bert(self, name: str) -> str:
        return _renamed(name, {"bert": self.prefix, **self.names})

    def to_bert(self, name: str) -> str | None:
        """None where another tensor takes that place, as a classifier's layer does the pooler's."""
        berts = _renamed(name, {self.prefix: "bert"} | {v: k for k, v in self.names.items()})
        return berts if self.from_bert(berts) == name else None

    def first_position(self, pad_id: int) -> int:
        """The row of a text's first token in their table. Ours has no rows before that."""
        return pad_id + 1 if self.positions_follow_padding else 0


def _renamed(name: str, table: Mapping[str, str]) -> str:
    """The keys match whole parts between dots, and the longest comes first."""
    keys = "|".join(map(re.escape, sorted(table, key=len, reverse=True)))
    return re.sub(rf"(?<![^.])({keys})(?![^.])", lambda match: table[match[0]], name)


_BERT = Dialect(
    class_prefix="Bert",
    prefix="bert",
    settings={
        "vocab_size": ("vocab_size", 30_522),
        "width": ("hidden_size", 768),
        "heads": ("num_attention_heads", 12),
        "feed_forward": ("intermediate_size", 3_072),
        "layers": ("num_hidden_layers", 12),
        "max_positions": ("max_position_embeddings", 512),
        "segment_types": ("type_vocab_size", 2),
        "dropout": ("hidden_dropout_prob", 0.1),
        "norm_epsilon": ("layer_norm_eps", 1e-12),
    },
    fixed={"hidden_act": "gelu", "position_embedding_type": "absolute", "is_decoder": False},
    dropouts=("attention_probs_dropout_prob", "classifier_dropout"),
)
_ROBERTA = replace(
    _BERT,
    class_prefix="Roberta",
    prefix="roberta",
    settings={**_BERT.settings, "vocab_size": ("vocab_size", 50_265)},
    names={
        "cls.predictions": "lm_head",
        "cls.predictions.transform.dense": "lm_head.dense",
        "cls.predictions.transform.LayerNorm": "lm_head.layer_norm",
    },
    classifier_names={"bert.pooler.dense": "classifier.dense", "classifier": "classifier.out_proj"},
    positions_follow_padding=True,
)
_DISTILBERT = Dialect(
    class_prefix="DistilBert",
    prefix="distilbert",
    settings={
        "vocab_size": ("vocab_size", 30_522),
        "width": ("dim", 768),
        "heads": ("n_heads", 12),
        "feed_forward": ("hidden_dim", 3_072),
        "layers": ("n_layers", 6),
        "max_positions": ("max_position_embeddings", 512),
        "dropout": ("dropout", 0.1),
    },
    fixed={"activation": "gelu"},
    dropouts=("attention_dropout", "qa_dropout", "seq_classif_dropout"),
    names={
        "bert.encoder": "distilbert.transformer",
        "attention.self.query": "attention.q_lin",
        "attention.self.key": "attention.k_lin",
        "attention.self.value": "attention.v_lin",
        "attention.output.dense": "attention.out_lin",
        "attention.output.LayerNorm": "sa_layer_norm",
        "intermediate.dense": "ffn.lin1",
        "output.dense": "ffn.lin2",
        "output.LayerNorm": "output_layer_norm",
        "cls.predictions.transform.dense": "vocab_transform",
        "cls.predictions.transform.LayerNorm": "vocab_layer_norm",
        "cls.predictions.bias": "vocab_projector.bias",
        "cls.predictions.decoder.weight": "vocab_projector.weight",
    },
    classifier_names={"bert.pooler.dense": "pre_classifier"},
)

# By model_type.
DIALECTS = {
    "bert": _BERT,
    "roberta": _ROBERTA,
    "xlm-roberta": replace(_ROBERTA, class_prefix="XLMRoberta", settings=_BERT.settings),
    "distilbert": _DISTILBERT,
}
