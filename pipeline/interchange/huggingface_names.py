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
_OF_AN_ENCODER = ("embeddings", "encoder", "transformer", "layers", "final_norm", "pooler")


def their_name(ours: str, head: Head) -> str:
    """As in BERT. A module that BERT lacks keeps our name, for its `Dialect` to change."""
    attribute, dot, kind = ours.partition(".")
    if attribute in head.parts:
        return head.parts[attribute].huggingface_name + dot + kind
    module, _, kind = ours.rpartition(".")
    if block := re.fullmatch(r"bert\.blocks\.(\d+)\.(.+)", module):
        of_block = _MODULES_OF_A_BLOCK.get(block[2], block[2])
        return f"bert.encoder.layer.{block[1]}.{of_block}.{kind}"
    return f"{_MODULES.get(module, module)}.{kind}"


def current_name(stored: str, dialect: Dialect) -> str:
    """Early checkpoints keep TensorFlow's names for a norm, and a BertModel has no prefix."""
    name = stored.replace("LayerNorm.gamma", "LayerNorm.weight")
    name = name.replace("LayerNorm.beta", "LayerNorm.bias")
    is_bare = name.partition(".")[0] in _OF_AN_ENCODER
    return f"{dialect.prefix}.{name}" if is_bare else name
