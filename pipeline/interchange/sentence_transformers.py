"""How a model that sentence-transformers saved makes one vector of a text."""

import json
import logging
from pathlib import PurePosixPath
from typing import Any

from heedful.preprocessing.readers.hub_models import ModelFiles
from heedful.preprocessing.tokenization.importing import RULES_FILE, read_rules

log = logging.getLogger(__name__)

_MODULES_FILE = "modules.json"
_READING_FILE = "sentence_bert_config.json"
_PROMPTS_FILE = "config_sentence_transformers.json"
_MODES = {"cls_token": "cls", "mean_tokens": "mean", "max_tokens": "max"}


def embedding_settings(files: ModelFiles, positions: int) -> dict[str, Any]:
    """`max_length` and `embedding` for a model's settings. Nothing, for any other model."""
    if not (listing := files.optional(_MODULES_FILE)):
        return {}
    modules = json.loads(listing[_MODULES_FILE].read_bytes())
    paths = {module["type"].rpartition(".")[2]: module["path"] for module in modules}
    if "Pooling" not in paths:
        return {}
    if others := sorted(paths.keys() - {"Transformer", "Pooling", "Normalize"}):
        log.warning(
            f"Left out of {files.name}: its {' and '.join(others)} module. Its embeddings here are "
            "not those of sentence-transformers."
        )
    found = files.optional(_READING_FILE, _PROMPTS_FILE, RULES_FILE)
    reading, prompts, rules = (
        read_rules(found.get(name)) for name in (_READING_FILE, _PROMPTS_FILE, RULES_FILE)
    )
    if prompt := (prompts.get("prompts") or {}).get(prompts.get("default_prompt_name")):
        log.warning(f"{files.name} expects {prompt!r} before each text. Put it there yourself.")
    folder = PurePosixPath(paths["Pooling"]).name  # never outside the model
    length = reading.get("max_seq_length") or rules.get("model_max_length") or positions
    return {
        "max_length": int(min(length, positions)),
        "embedding": {
            "pooling": _pooling(read_rules(files.first(f"{folder or '.'}/config.json"))),
            "normalize": "Normalize" in paths,
            "lowercase": bool(reading.get("do_lower_case")),
        },
    }


def _pooling(config: dict[str, Any]) -> str:
    """Several modes are joined by +. A config has their names, or a switch for each."""
    switches = (key for key, on in config.items() if on and key.startswith("pooling_mode_"))
    modes = config.get("pooling_mode") or [key.removeprefix("pooling_mode_") for key in switches]
    modes = [modes] if isinstance(modes, str) else modes
    return "+".join(_MODES.get(mode, mode) for mode in map(str, modes)) or "mean"
