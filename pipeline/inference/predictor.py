"""Any BERT, ours or imported, for use from Python."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray

from heedful.pipeline.inference.encoding import TextEncoder
from heedful.pipeline.inference.predictors.base import predictor_of
from heedful.pipeline.interchange.folder import load_on_device
from heedful.pipeline.model import Model
from heedful.pipeline.schema import Precision
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.cells import cell_text
from heedful.preprocessing.readers.queries import Query

Input = str | Sequence[str] | Mapping[str, Any]


class Predictor:
    """A BERT with the head that it was trained with. Make one with `Predictor.load`."""

    def __init__(self, model: Model) -> None:
        self._encoder = TextEncoder(model)

    @classmethod
    def load(
        cls,
        path: str | Path,
        *,
        device: str | torch.device | None = None,
        precision: Precision | None = None,
        unanswerable: bool | None = None,
    ) -> "Predictor":
        """A run folder, a model folder, or a Hugging Face BERT by folder or name.

        With no `device`, it runs on the GPU if there is one. `precision` may be "bf16-mixed" or
        "16-mixed", which a GPU is faster in. `unanswerable` says whether a question may get no
        answer; by default it may if heedful trained the model on such questions.
        """
        model = load_on_device(path, device, precision)
        model.set_unanswerable(unanswerable)
        return cls(model)

    def predict(self, inputs: Iterable[Input]) -> list[dict[str, Any]]:
        """For each input, the object that `heedful predict` prints.

        An input is a text or a pair of texts. For questions it is (question, context), or a mapping
        with those keys and perhaps "id". For tagging it is a text, or a list of words.
        """
        return predictor_of(self._encoder.model).predict(_queries(inputs))

    def embed(
        self,
        texts: Iterable[str],
        *,
        pooling: Literal["mean", "cls", "max"] | None = None,
        normalize: bool | None = None,
    ) -> NDArray[np.float32]:
        """A row for each text: the mean or the maximum of its final states, or the state of [CLS].

        By default a sentence-transformers model pools and normalises as it was trained to, and any
        other gives the mean as it is.
        """
        return self._encoder.embed(_queries(texts), pooling, normalize).numpy()


def _queries(inputs: Iterable[Input]) -> list[Query]:
    if isinstance(inputs, str | Mapping):
        raise InputError("Give a list of inputs, even for one.")
    queries = []
    for number, given in enumerate(inputs, 1):
        where, id_ = f"Input {number:,}", str(number)
        texts: Any = [given] if isinstance(given, str) else given
        if isinstance(given, Mapping):
            texts, id_ = [given.get("question"), given.get("context")], given.get("id", id_)
        texts = list(texts) if isinstance(texts, Iterable) else [texts]
        if not all(isinstance(text, str) for text in texts):
            raise InputError(
                f"{where} is not a text, a list of texts, or a mapping with question and context."
            )
        texts = [cell_text(text, "the text", "The input", number) for text in texts]
        queries.append(Query(texts, where, id_, is_split=not isinstance(given, str)))
    return queries
