"""The modules that sentence-transformers puts after an encoder, read and written."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

from safetensors.torch import save
from torch import Tensor

from heedful.pipeline.interchange.config_file import CONFIG_FILE, as_json
from heedful.pipeline.model import Model
from heedful.pipeline.networks.heads.embedding import ACTIVATIONS, EmbeddingHead
from heedful.preprocessing.readers.hub_models import ModelFiles
from heedful.preprocessing.tokenization.embedders import (
    MODULES_FILE,
    PROMPTS_FILE,
    READING_FILE,
    SWITCHES,
    modules_of,
)
from heedful.preprocessing.tokenization.importing import read_rules

log = logging.getLogger(__name__)

_WEIGHTS_FILE = "model.safetensors"


def dense_layers(
    files: ModelFiles, read: Callable[[Path], dict[str, Tensor]]
) -> tuple[list[dict[str, Any]], dict[str, Tensor]]:
    """The `dense` of an EmbeddingHead's config, and its weights."""
    layers, weights, modules = list[dict[str, Any]](), dict[str, Tensor](), modules_of(files)
    for number, (kind, folder) in enumerate(modules):
        if kind in ("Transformer", "Pooling") or (kind, number + 1) == ("Normalize", len(modules)):
            continue
        config = read_rules(files.first(f"{folder}/{CONFIG_FILE}")) if kind == "Dense" else {}
        activation = config.get("activation_function", "Tanh").rpartition(".")[2]
        if not config or config.get("use_residual") or activation not in ACTIVATIONS:
            log.warning(
                f"Left out of {files.name}: its {kind} module, and any Dense one after it. Its "
                "embeddings here are not those of sentence-transformers."
            )
            break
        stored = read(files.first(f"{folder}/{_WEIGHTS_FILE}", f"{folder}/pytorch_model.bin"))
        weights |= {k.replace("linear", f"dense.{len(layers)}.0"): v for k, v in stored.items()}
        sizes = {"outputs": len(stored["linear.weight"]), "bias": "linear.bias" in stored}
        layers.append(sizes | {"activation": activation})
    return layers, weights


def files_of_modules(dense: int) -> list[str]:
    of_dense = (f"{2 + n}_Dense/{x}" for n in range(dense) for x in (CONFIG_FILE, _WEIGHTS_FILE))
    return [MODULES_FILE, READING_FILE, PROMPTS_FILE, f"1_Pooling/{CONFIG_FILE}", *of_dense]


def write_modules(model: Model, out: Path) -> int:
    """Under the names that all its versions read. Gives the number of Dense layers."""
    head = model.as_embedder().head
    assert isinstance(head, EmbeddingHead)
    embedding, modes = head.config.embedding, head.config.embedding.pooling.split("+")
    kinds = ["Transformer", "Pooling", *("Dense" for _ in head.dense)]
    if embedding.normalize:
        kinds.append("Normalize")
    pooling: dict[str, Any] = {key: mode in modes for mode, key in SWITCHES.items()}
    if modes != sorted(modes, key=[*SWITCHES].index):
        pooling = {"pooling_mode": modes}
    contents: list[Any] = [
        [
            {"idx": n, "name": str(n), "path": f"{n}_{kind}" if n else ""}
            | {"type": f"sentence_transformers.models.{kind}"}
            for n, kind in enumerate(kinds)
        ],
        {"max_seq_length": model.max_length, "do_lower_case": embedding.lowercase},
        {"prompts": embedding.prompts, "default_prompt_name": embedding.default_prompt or None},
        {"word_embedding_dimension": head.bert.config.width} | pooling,
    ]
    for linear, activation in (layer.children() for layer in head.dense):
        config = {"in_features": linear.in_features, "out_features": linear.out_features}
        function = f"{activation.__module__}.{type(activation).__name__}"
        contents.append(config | {"bias": linear.bias is not None, "activation_function": function})
        contents.append(save(linear.state_dict(prefix="linear.")))
    for name, content in zip(files_of_modules(len(head.dense)), contents, strict=True):
        (out / name).parent.mkdir(exist_ok=True)
        (out / name).write_bytes(content if isinstance(content, bytes) else as_json(content))
    return len(head.dense)
