"""What the predictor of a task provides."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

from heedful.pipeline.discovery import subclasses_beside
from heedful.pipeline.inference.encoding import TextEncoder
from heedful.pipeline.model import Model
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.queries import Query

TOP = 5

Prediction = dict[str, Any]


class TaskPredictor(TextEncoder, ABC):
    task: ClassVar[str]
    reads_blanks: ClassVar[bool] = False  # if it finds nothing in one, and makes nothing up

    def __init__(self, model: Model, *, top: int = TOP) -> None:
        super().__init__(model)
        self.top = top  # how many candidates to give, where it gives several

    @property
    def pairs(self) -> bool | None:
        """Whether it reads pairs. None if it may read either."""
        return None

    def query_of(self, record: Any) -> Query:
        """What a labelled record of the task's stage asks."""
        return Query(record.texts)

    @abstractmethod
    def predict(self, queries: Sequence[Query]) -> list[Prediction]:
        """One object of `heedful predict` for each query."""

    def predict_or_null(self, queries: Sequence[Query]) -> list[Prediction]:
        """A null prediction keeps its id, and its keys, so that a table keeps its columns."""
        return [
            _nulled(prediction) if self.lacks_text(query) else prediction
            for query, prediction in zip(queries, self.predict(queries), strict=True)
        ]

    def lacks_text(self, query: Query) -> bool:
        return query.is_null or (query.is_blank and not self.reads_blanks)


def _nulled(prediction: Prediction) -> Prediction:
    def null(value: Any) -> Any:
        return dict.fromkeys(value) if isinstance(value, dict) else None

    return {key: value if key == "id" else null(value) for key, value in prediction.items()}


def predictor_of(model: Model, *, top: int = TOP) -> TaskPredictor:
    model.require_task()
    for predictor in subclasses_beside(TaskPredictor):  # type: ignore[type-abstract]
        if predictor.task == model.task:
            return predictor(model, top=top)
    raise InputError(f"{model.origin} is a {model.task} model: use `heedful translate`.")
