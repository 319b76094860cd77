"""What transformers calls BERT's settings and tensors. A head knows its own names."""

import re

from heedful.pipeline.networks.heads.base import Head

OUR_KEY = "heedful"  # in an exported config.json: what transformers has no key for

# A field of our BertConfig: its key in theirs, and the default there.
SETTINGS = {
    "vocab_size": ("vocab_size", 30_522),
    "width": ("hidden_size", 768),
    "heads": ("num_attention_heads", 12),
    "feed_forward": ("intermediate_size", 3_072),
    "layers": ("num_hidden_layers", 12),
    "max_positions": ("max_position_embeddings", 512),
    "segment_types": ("type_vocab_size", 2),
    "dropout": ("hidden_dropout_prob", 0.1),
    "norm_epsilon": ("layer_norm_eps", 1e-12),
}
# Settings of a BertConfig for which our BERT has only the published choice.
FIXED = {"hidden_act": "gelu", "position_embedding_type": "absolute", "is_decoder": False}

_MODULES = {
    "bert.words": "bert.embeddings.word_embeddings",
    "bert.positions": "bert.embeddings.position_embeddings",
    "bert.segments": "bert.embeddings.token_type_embeddings",
    "bert.norm": "bert.embeddings.LayerNorm",
}
_MODULES_OF_A_BLOCK = {
    "attention.query": "attention.self.query",
    "attention.key": "attention.self.key",
    "attention.value": "attention.self.value",
    "attention.output": "attention.output.dense",
    "around_attention.norm": "attention.output.LayerNorm",
    "feed_forward.expand": "intermediate.dense",
    "feed_forward.contract": "output.dense",
    "around_feed_forward.norm": "output.LayerNorm",
}


def their_name(ours: str, head: Head) -> str:
    attribute, dot, kind = ours.partition(".")
    if attribute in head.parts:
        return head.parts[attribute].huggingface_name + dot + kind
    module, _, kind = ours.rpartition(".")
    if block := re.fullmatch(r"bert\.blocks\.(\d+)\.(.+)", module):
        return f"bert.encoder.layer.{block[1]}.{_MODULES_OF_A_BLOCK[block[2]]}.{kind}"
    return f"{_MODULES[module]}.{kind}"


def current_name(stored: str) -> str:
    """Early checkpoints keep TensorFlow's names for a norm, and a BertModel has no prefix."""
    name = stored.replace("LayerNorm.gamma", "LayerNorm.weight")
    name = name.replace("LayerNorm.beta", "LayerNorm.bias")
    return f"bert.{name}" if name.startswith(("embeddings.", "encoder.", "pooler.")) else name
