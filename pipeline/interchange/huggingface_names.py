"""What transformers calls BERT's tensors. A head knows its own names."""

import re

from heedful.pipeline.interchange.huggingface_families import Dialect
from heedful.pipeline.networks.heads.base import Head

OUR_KEY = "heedful"  # in an exported config.json: what transformers has no key for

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


def current_name(stored: str, dialect: Dialect) -> str:
    """Early checkpoints keep TensorFlow's names for a norm, and a BertModel has no prefix."""
    name = stored.replace("LayerNorm.gamma", "LayerNorm.weight")
    name = name.replace("LayerNorm.beta", "LayerNorm.bias")
    is_bare = name.startswith(("embeddings.", "encoder.", "transformer.", "pooler."))
    return f"{dialect.prefix}.{name}" if is_bare else name
