"""Any BERT, ours or imported, for use from Python."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray

from heedful.pipeline.inference.encoding import TextEncoder
from heedful.pipeline.inference.predictors.base import TaskPredictor, predictor_of
from heedful.pipeline.inference.predictors.embedding import Embedder
from heedful.pipeline.interchange.folder import load_on_device
from heedful.pipeline.model import Model
from heedful.pipeline.schema import Precision
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.cells import cell_text
from heedful.preprocessing.readers.queries import Query, QuerySource
from heedful.preprocessing.storage.containers import as_file, is_null, is_table


class Predictor:
    """A BERT with the head that it was trained with. Make one with `Predictor.load`."""

    def __init__(self, model: Model) -> None:
        self._model = TextEncoder(model).model  # which refuses a translator

    @classmethod
    def load(
        cls,
        path: str | Path,
        *,
        device: str | torch.device | None = None,
        precision: Precision | None = None,
        max_length: int | None = None,
        unanswerable: bool | None = None,
    ) -> "Predictor":
        """A run folder, a model folder, or a Hugging Face BERT by folder or name.

        With no `device`, it runs on the GPU if there is one. `precision` may be "bf16-mixed" or
        "16-mixed", which a GPU is faster in. `max_length` is the tokens read at once, by default
        as in training. `unanswerable` says whether a question may get no answer; by default it may
        if the model was trained on such questions.
        """
        model = load_on_device(path, device, precision)
        model.set_max_length(max_length)
        model.set_unanswerable(unanswerable)
        return cls(model)

    def predict(
        self, inputs: Iterable[Any], *, text: str | None = None, text_pair: str | None = None
    ) -> list[dict[str, Any]]:
        """For each input, the object that `heedful predict` prints.

        An input is a text or a pair of texts. For questions it is (question, context). For tagging
        it is a text, or a list of words. A DataFrame, a `datasets.Dataset` or a list of dicts is
        read by the columns of the model's data, unless `text` and `text_pair` name others.
        """
        predictor = predictor_of(replace(self._model))  # a table may change its settings
        return predictor.predict_or_null(_queries(predictor, inputs, text, text_pair))

    def embed(
        self,
        texts: Iterable[Any],
        *,
        text: str | None = None,
        text_pair: str | None = None,
        pooling: Literal["mean", "cls", "max"] | None = None,
        normalize: bool | None = None,
        prompt: str | None = None,
    ) -> NDArray[np.float32]:
        """A row for each text: the mean or the maximum of its final states, or the state of [CLS].

        By default an embedder pools, projects and normalises as it was trained to, and any other
        model gives the mean as it is. `prompt` names one of the model's, such as "query" or
        "document". The row of a null or blank text is NaN.
        """
        embedder = Embedder(self._model, pooling=pooling, normalize=normalize, prompt=prompt)
        queries = _queries(embedder, texts, text, text_pair)
        vectors = embedder.embed(queries).numpy()
        vectors[[query.is_blank for query in queries]] = np.nan
        return vectors


def _queries(
    reader: TaskPredictor, inputs: Any, text: str | None, text_pair: str | None
) -> list[Query]:
    if isinstance(inputs, str | Mapping):
        raise InputError("Give a list of inputs, even for one, or a table.")
    inputs = inputs if is_table(inputs) else list(inputs)
    if not is_table(inputs):
        if inputs and (text or text_pair):
            raise InputError("text= and text_pair= name columns, and the input is no table.")
        width = 2 if reader.pairs else 1
        return [_query(given, number, width) for number, given in enumerate(inputs, 1)]
    with as_file(inputs, "the input") as path:
        queries = list(reader.read(QuerySource(path=path, text=text, text_pair=text_pair)))
    rows = inputs if isinstance(inputs, list) else []
    ids = {str(row["id"]): row["id"] for row in rows if row and "id" in row}  # a reader gives text
    return [
        query._replace(where=f"Input {number:,}", id=ids.get(query.id, query.id))
        for number, query in enumerate(queries, 1)
    ]


def _query(given: Any, number: int, width: int) -> Query:
    """`width` is the number of texts that a null stands for."""
    where, id_ = f"Input {number:,}", str(number)
    if is_null(given):
        return Query([""] * width, where, id_, is_null=True)
    texts = [given] if isinstance(given, str) else given
    if isinstance(given, Mapping):
        texts, id_ = [given.get("question", 0), given.get("context", 0)], given.get("id", id_)
    texts = list(texts) if isinstance(texts, Iterable) else [texts]
    if not all(isinstance(text, str) or is_null(text) for text in texts):
        raise InputError(
            f"{where} is not a text, a list of texts, or a mapping with question and context."
        )
    has_null = any(map(is_null, texts))
    texts = ["" if is_null(x) else cell_text(x, "the text", "The input", number) for x in texts]
    return Query(texts, where, id_, is_split=not isinstance(given, str), is_null=has_null)
