"""How transformers stores each family of encoders: its settings, and its names beside BERT's."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

POSITIONS = "bert.positions.weight"


@dataclass(frozen=True, kw_only=True)
class Dialect:
    class_prefix: str  # of its classes
    prefix: str  # of the encoder's tensors
    settings: Mapping[str, tuple[str, Any]]  # a field of our config: its key, and the default there
    fixed: Mapping[str, Any]  # settings for which we have only the published choice
    dropouts: tuple[str, ...]  # besides the main one; an export sets the first to it too
    names: Mapping[str, str] = field(default_factory=dict)  # parts of BERT's names, and its own
    names_by_head: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    positions_follow_padding: bool = False
    flattened: Callable[[dict[str, Any]], dict[str, Any]] = dict  # a config, with `settings`' keys
    framing_ids: tuple[tuple[str, str], ...] = ()  # its keys for the ids of a text's start and end

    def for_classes(self, classes: list[str]) -> Self:
        """With the names of these classes of transformers."""
        for head, names in self.names_by_head.items():
            if any(name.endswith(head) for name in classes):
                return replace(self, names={**self.names, **names})
        return self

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
    names_by_head={
        "ForSequenceClassification": {
            "bert.pooler.dense": "classifier.dense",
            "classifier": "classifier.out_proj",
        }
    },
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
    names_by_head={"ForSequenceClassification": {"bert.pooler.dense": "pre_classifier"}},
)


def _as_before_transformers_5(config: dict[str, Any]) -> dict[str, Any]:
    """ModernBERT's settings under their first keys, which every release of transformers reads."""
    flat: dict[str, Any] = {"layer_types": None, "rope_type": "default"}
    if kinds := config.get("layer_types"):
        every = [*kinds[1:], "full_attention"].index("full_attention") + 1
        flat["global_attn_every_n_layers"] = every
        if any((kind == "full_attention") != (n % every == 0) for n, kind in enumerate(kinds)):
            flat["layer_types"] = "irregular"
    for kind, key in ("full_attention", "global"), ("sliding_attention", "local"):
        rotation = (config.get("rope_parameters") or {}).get(kind) or {}
        rotation = rotation | (config.get("rope_scaling") or {})
        if "rope_theta" in rotation:
            flat[f"{key}_rope_theta"] = rotation["rope_theta"]
        if (scaling := rotation.get("rope_type") or rotation.get("type")) not in (None, "default"):
            flat["rope_type"] = scaling
    if (config | flat).get("local_rope_theta", 0) is None:
        flat["local_rope_theta"] = config.get("global_rope_theta", 160_000.0)
    return config | flat


_MODERNBERT = Dialect(
    class_prefix="ModernBert",
    prefix="model",
    settings={
        "vocab_size": ("vocab_size", 50_368),
        "width": ("hidden_size", 768),
        "heads": ("num_attention_heads", 12),
        "feed_forward": ("intermediate_size", 1_152),
        "layers": ("num_hidden_layers", 22),
        "max_positions": ("max_position_embeddings", 8_192),
        "dropout": ("attention_dropout", 0.0),
        "norm_epsilon": ("norm_eps", 1e-5),
        "window": ("local_attention", 128),
        "global_every": ("global_attn_every_n_layers", 3),
        "global_theta": ("global_rope_theta", 160_000.0),
        "local_theta": ("local_rope_theta", 10_000.0),
        "pooling": ("classifier_pooling", "cls"),
    },
    fixed={
        **dict.fromkeys(("hidden_activation", "classifier_activation"), "gelu"),
        **dict.fromkeys(("norm_bias", "attention_bias", "mlp_bias", "classifier_bias"), False),
        "decoder_bias": True,
        "layer_types": None,
        "rope_type": "default",
    },
    dropouts=("classifier_dropout",),
    names={
        "bert.encoder.layer": "model.layers",
        "word_embeddings": "tok_embeddings",
        "bert.embeddings.LayerNorm": "model.embeddings.norm",
        "attention_norm": "attn_norm",
        "attention.project": "attn.Wqkv",
        "attention.output.dense": "attn.Wo",
        "feed_forward_norm": "mlp_norm",
        "intermediate.dense": "mlp.Wi",
        "output.dense": "mlp.Wo",
        "cls.predictions.transform.dense": "head.dense",
        "cls.predictions.transform.LayerNorm": "head.norm",
        "cls.predictions.bias": "decoder.bias",
        "cls.predictions.decoder.weight": "decoder.weight",
    },
    names_by_head={"ForQuestionAnswering": {"qa_outputs": "classifier"}},
    flattened=_as_before_transformers_5,
    framing_ids=(("cls_token_id", "sep_token_id"), ("bos_token_id", "eos_token_id")),
)

# By model_type.
DIALECTS = {
    "bert": _BERT,
    "roberta": _ROBERTA,
    "xlm-roberta": replace(_ROBERTA, class_prefix="XLMRoberta", settings=_BERT.settings),
    "distilbert": _DISTILBERT,
    "modernbert": _MODERNBERT,
}
