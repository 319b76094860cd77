"""A vector for a text, from an embedder or from any other BERT."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from heedful.pipeline.inference.predictors.base import TOP, Prediction, TaskPredictor
from heedful.pipeline.model import Model, inferring
from heedful.pipeline.networks.heads.embedding import EmbeddingHead
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.queries import Query, QuerySource, read_texts
from heedful.preprocessing.tokenization.embedders import DOCUMENT, QUERY


class Embedder(TaskPredictor):
    task = "embedding"

    def __init__(
        self,
        model: Model,
        *,
        top: int = TOP,
        pooling: str | None = None,
        normalize: bool | None = None,
        prompt: str | None = None,
    ) -> None:
        """None is the model's own way. `prompt` is the name of one."""
        super().__init__(model.as_embedder(pooling, normalize))
        assert isinstance(self.model.network, EmbeddingHead)
        self.head, self.prompt = self.model.network, prompt
        self._is_plain = model.task != self.task and "embedding" not in model.settings
        self._learnt_from_pairs = model.task == self.task and "text_pair" in model.settings
        names = dict.fromkeys([QUERY, DOCUMENT, *self.head.config.embedding.prompts, "none"])
        if prompt not in (None, *names):
            raise InputError(f"prompt={prompt} is unknown. Choose from: {', '.join(names)}.")

    def read(self, source: QuerySource) -> Iterator[Query]:
        if not self._learnt_from_pairs:
            return super().read(source)
        settings = self.model.settings
        column = settings["text_pair" if self.prompt == DOCUMENT else "text"]
        alone = settings | {"text": column, "text_pair": None}
        return read_texts(source.or_columns_of(alone), pairs=False)

    def encode(self, queries: Sequence[Query]) -> list[list[int]]:
        if self._is_plain:  # its texts keep their white space, as in transformers
            return super().encode(queries)
        written = self.head.config.embedding.written
        prompts = self.prompt, "none", "none"  # a third text is refused further on
        return super().encode(
            [q._replace(texts=[*map(written, q.texts, prompts)]) for q in queries]
        )

    @inferring
    def embed(self, queries: Sequence[Query]) -> Tensor:
        """(N, width), on the CPU. Equal texts are read once, as rounding differs between rows."""
        distinct: dict[tuple[int, ...], int] = {}
        rows = [distinct.setdefault(tuple(ids), len(distinct)) for ids in self.encode(queries)]
        vectors = torch.empty(len(distinct), self.head.width)
        for chosen, inputs in self.batches([list(ids) for ids in distinct]):
            vectors[chosen] = self.head(inputs).cpu()
        return vectors[torch.tensor(rows, dtype=torch.long)]

    def predict(self, queries: Sequence[Query]) -> list[Prediction]:
        return [{"embedding": vector} for vector in self.embed(queries).tolist()]
