"""Token embeddings, as the files that the TensorFlow Embedding Projector loads."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from torch import Tensor

from heedful.pipeline.model import Model
from heedful.pipeline.networks.bert import Encoder
from heedful.pipeline.networks.seq2seq import Embeddings
from heedful.preprocessing.tokenization.vocabulary import Vocabulary

_PROJECTOR_FILE = "projector_config.pbtxt"  # for `tensorboard --logdir`


def export_embeddings(model: Model, out: Path) -> None:
    """vectors.tsv and metadata.tsv. Two matrices give source_ and target_ files."""
    matrices = _matrices(model)
    for prefix, (matrix, vocabulary) in matrices.items():
        vectors = matrix.detach().cpu().numpy()
        np.savetxt(out / f"{prefix}vectors.tsv", vectors, fmt="%.8g", delimiter="\t")
        labels = map(_label, vocabulary.tokens(range(len(vocabulary))))
        (out / f"{prefix}metadata.tsv").write_bytes("".join(f"{x}\n" for x in labels).encode())
    (out / _PROJECTOR_FILE).write_bytes(_projector_config(matrices))


def files_of_embeddings(folder: Path) -> list[str]:
    """What this export wrote in a folder."""
    config = folder / _PROJECTOR_FILE
    for prefixes in ([""], ["source_", "target_"]):
        if config.is_file() and config.read_bytes() == _projector_config(prefixes):
            tables = (f"{each}{kind}.tsv" for each in prefixes for kind in ("vectors", "metadata"))
            return [_PROJECTOR_FILE, *tables]
    return []


def _projector_config(prefixes: Iterable[str]) -> bytes:
    return "".join(
        f'embeddings {{\n  tensor_name: "{prefix}tokens"\n'
        f'  tensor_path: "{prefix}vectors.tsv"\n  metadata_path: "{prefix}metadata.tsv"\n}}\n'
        for prefix in prefixes
    ).encode()


def _matrices(model: Model) -> dict[str, tuple[Tensor, Vocabulary]]:
    found = next(m for m in model.network.modules() if isinstance(m, Encoder | Embeddings))
    if isinstance(found, Encoder):
        return {"": (found.words.weight[: len(model.vocabulary)], model.vocabulary)}
    if found.source is None:
        return {"": (found.target.weight, model.vocabulary)}
    return {
        "source_": (found.source.weight, model.vocabulary),
        "target_": (found.target.weight, model.target_vocabulary),
    }


def _label(token: str) -> str:
    """The projector skips a blank line and splits at a tab, which would shift the labels."""
    return "".join(c if c.isprintable() and c != " " else f"<U+{ord(c):04X}>" for c in token)
