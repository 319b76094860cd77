"""Which family of encoders a checkpoint belongs to. `prepare` asks too, and so needs no torch."""

from collections.abc import Mapping
from typing import Any

from heedful.preprocessing.errors import InputError

# By model_type, which is also the name of our network.
ENCODERS = {
    "bert": "BERT",
    "roberta": "RoBERTa",
    "xlm-roberta": "XLM-R",
    "distilbert": "DistilBERT",
    "modernbert": "ModernBERT",
}
RELATIVES = ENCODERS.keys() - {"bert"}


def encoder_family(name: str, config: Mapping[str, Any]) -> str:
    """From a config.json that transformers saved. Any other architecture is refused."""
    # The configs that Google published predate model_type.
    family = str(config.get("model_type", "bert" if "type_vocab_size" in config else "unnamed"))
    if family not in ENCODERS:
        raise InputError(
            f"{name} is not a model folder that heedful wrote, and not a BERT: its model_type is "
            f"{family}. Only {', '.join(ENCODERS.values())} and Marian can be imported."
        )
    return family


def family_named_by(name: str, config: Mapping[str, Any]) -> str | None:
    """From the config.json beside a vocabulary: ours, that of transformers, or an empty one."""
    if "format_version" in config and isinstance(ours := config.get("architecture"), dict):
        return str(ours.get("network")).partition("_")[0]
    return encoder_family(name, config) if "model_type" in config else None


def positions_named_by(config: Mapping[str, Any], pad_id: int) -> int | None:
    """The most tokens that the encoder of such a config.json reads at once."""
    ours = config.get("architecture")
    rows = ours.get("max_positions") if isinstance(ours, dict) else None
    rows = config.get("max_position_embeddings", rows)
    if not isinstance(rows, int):
        return None
    follow_padding = config.get("model_type") in ("roberta", "xlm-roberta")
    return rows - pad_id - 1 if follow_padding else rows
