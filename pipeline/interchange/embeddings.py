"""Token embeddings, as the files that the TensorFlow Embedding Projector loads."""

from pathlib import Path

import numpy as np
from torch import Tensor

from heedful.pipeline.model import Model
from heedful.pipeline.networks.bert import Bert
from heedful.pipeline.networks.seq2seq import Embeddings
from heedful.preprocessing.storage.writing import replacing, write_text
from heedful.preprocessing.tokenization.vocabulary import Vocabulary


def export_embeddings(model: Model, out: Path) -> None:
    """vectors.tsv and metadata.tsv. Two matrices give source_ and target_ files."""
    configs = []
    for prefix, (matrix, vocabulary) in _matrices(model).items():
        with replacing(out / f"{prefix}vectors.tsv") as partial:
            np.savetxt(partial, matrix.detach().cpu().numpy(), fmt="%.8g", delimiter="\t")
        labels = map(_label, vocabulary.tokens(range(len(vocabulary))))
        write_text(out / f"{prefix}metadata.tsv", "".join(f"{label}\n" for label in labels))
        configs.append(
            f'embeddings {{\n  tensor_name: "{prefix}tokens"\n'
            f'  tensor_path: "{prefix}vectors.tsv"\n  metadata_path: "{prefix}metadata.tsv"\n}}\n'
        )
    write_text(out / "projector_config.pbtxt", "".join(configs))  # for `tensorboard --logdir`


def _matrices(model: Model) -> dict[str, tuple[Tensor, Vocabulary]]:
    found = next(m for m in model.network.modules() if isinstance(m, Bert | Embeddings))
    if isinstance(found, Bert):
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
