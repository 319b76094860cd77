"""How an embedder makes one vector of a text, in all that needs no weights."""

import json
import logging
from dataclasses import asdict, dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

from heedful.preprocessing.readers.hub_models import HubFiles, ModelFiles
from heedful.preprocessing.tokenization.importing import RULES_FILE, read_rules

log = logging.getLogger(__name__)

MODULES_FILE = "modules.json"
READING_FILE = "sentence_bert_config.json"
PROMPTS_FILE = "config_sentence_transformers.json"
QUERY, DOCUMENT = "query", "document"  # the names of prompts
SWITCHES = {  # of a pooling's config, in the order in which several are joined
    "cls": "pooling_mode_cls_token",
    "max": "pooling_mode_max_tokens",
    "mean": "pooling_mode_mean_tokens",
    "mean_sqrt_len_tokens": "pooling_mode_mean_sqrt_len_tokens",
    "weightedmean": "pooling_mode_weightedmean_tokens",
    "lasttoken": "pooling_mode_lasttoken",
}


@dataclass(frozen=True, kw_only=True)
class Embedding:
    pooling: str = "mean"  # several are joined by +
    normalize: bool = False
    lowercase: bool = False
    prompts: dict[str, str] = field(default_factory=dict)  # by name
    default_prompt: str = ""

    def written(self, text: str, prompt: str | None) -> str:
        """As the encoder reads it, after the prompt of that name. None is the default one."""
        text = (
            self.prompts.get(self.default_prompt if prompt is None else prompt, "") + text.strip()
        )
        return text.lower() if self.lowercase else text


def modules_of(files: ModelFiles) -> list[tuple[str, str]]:
    """The kind and the folder of each that sentence-transformers lists, if it pools."""
    listing = files.optional(MODULES_FILE).values()
    modules = [  # a folder is never outside the model
        (module["type"].rpartition(".")[2], PurePosixPath(module["path"]).name or ".")
        for file in listing
        for module in json.loads(file.read_bytes())
    ]
    return modules if "Pooling" in dict(modules) else []


def embedding_settings(files: ModelFiles) -> dict[str, Any]:
    """`embedding` and `max_length` of a sentence-transformers model. Nothing, for any other."""
    if not (folders := dict(modules_of(files))):
        return {}
    names = READING_FILE, PROMPTS_FILE, RULES_FILE
    reading, prompting, rules = map(read_rules, map(files.optional(*names).get, names))
    pooling = read_rules(files.first(f"{folders['Pooling']}/config.json"))
    modes = pooling.get("pooling_mode") or [x for x, key in SWITCHES.items() if pooling.get(key)]
    prompts = {name: text for name, text in (prompting.get("prompts") or {}).items() if text}
    if others := [prompts[name] for name in ("passage", "corpus") if name in prompts]:
        prompts.setdefault(DOCUMENT, others[0])
    if prompts and not pooling.get("include_prompt", True):
        log.warning(f"{files.name} pools without its prompts' tokens, and here they count.")
    default = prompting.get("default_prompt_name", "")
    embedding = Embedding(
        pooling=modes if isinstance(modes, str) else "+".join(modes) or "mean",
        normalize="Normalize" in folders,
        lowercase=bool(reading.get("do_lower_case")),
        prompts=prompts,
        default_prompt=default if default in prompts else "",
    )
    length = reading.get("max_seq_length") or rules.get("model_max_length")
    return {"embedding": asdict(embedding)} | ({"max_length": int(length)} if length else {})


def settings_of_checkpoint(name: str) -> dict[str, Any]:
    """The same of a run, a model folder or a name on the Hub."""
    folders = [each for each in (Path(name, "model"), Path(name)) if each.is_dir()]
    files = ModelFiles(folders[0]) if folders else HubFiles(name, "model")
    ours = read_rules(files.first("config.json")).get("settings", {})
    try:
        return ours if "embedding" in ours else embedding_settings(files)
    except (ValueError, LookupError, TypeError, AttributeError):
        return {}  # `train` names the damage
