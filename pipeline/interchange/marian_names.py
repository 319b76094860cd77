"""What transformers calls the settings and the tensors of a Marian model."""

import re

# Ours, with their keys, which must agree, and the default of those.
SETTINGS = {
    "width": (("d_model",), 1024),
    "heads": (("encoder_attention_heads", "decoder_attention_heads"), 16),
    "feed_forward": (("encoder_ffn_dim", "decoder_ffn_dim"), 4096),
    "encoder_layers": (("encoder_layers",), 12),
    "decoder_layers": (("decoder_layers",), 12),
    "dropout": (("dropout",), 0.1),
    "activation": (("activation_function",), "gelu"),
    "scaled_embeddings": (("scale_embedding",), False),
}
GENERATION_FILE = "generation_config.json"

SHARED = "model.shared.weight"
SOURCE = "model.encoder.embed_tokens.weight"
TARGET = "model.decoder.embed_tokens.weight"
OUTPUT = "lm_head.weight"
OUTPUT_BIAS = "final_logits_bias"  # (1, V)

_PROJECTIONS = {"query": "q_proj", "key": "k_proj", "value": "v_proj", "output": "out_proj"}
_MODULES_OF_A_BLOCK = {
    **{f"attention.{ours}": f"self_attn.{theirs}" for ours, theirs in _PROJECTIONS.items()},
    **{f"cross_attention.{ours}": f"encoder_attn.{name}" for ours, name in _PROJECTIONS.items()},
    "around_attention.norm": "self_attn_layer_norm",
    "around_cross.norm": "encoder_attn_layer_norm",
    "feed_forward.expand": "fc1",
    "feed_forward.contract": "fc2",
    "around_feed_forward.norm": "final_layer_norm",
}


def name_in_a_block(ours: str) -> str | None:
    """None for the embeddings, whose names depend on what is tied."""
    block = re.fullmatch(r"(encoder|decoder)\.(\d+)\.(.+)\.(weight|bias)", ours)
    if block is None:
        return None
    return f"model.{block[1]}.layers.{block[2]}.{_MODULES_OF_A_BLOCK[block[3]]}.{block[4]}"
