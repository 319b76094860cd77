"""config.json, which also tells who wrote a folder."""

import json
from pathlib import Path
from typing import Any

CONFIG_FILE = "config.json"


def stored_config(folder: Path) -> dict[str, Any]:
    """Empty where the folder has none that can be read."""
    try:
        return dict(json.loads((folder / CONFIG_FILE).read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def as_json(value: object) -> bytes:
    return (json.dumps(value, indent=2, ensure_ascii=False) + "\n").encode()
