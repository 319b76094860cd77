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

    def __init__(self, model: Model, *, top: int = TOP) -> None:
        super().__init__(model)
        self.top = top  # how many candidates to give, where it gives several

    def query_of(self, record: Any) -> Query:
        """What a labelled record of the task's stage asks."""
        return Query(record.texts)

    @abstractmethod
    def predict(self, queries: Sequence[Query]) -> list[Prediction]:
        """One object of `heedful predict` for each query."""


def predictor_of(model: Model, *, top: int = TOP) -> TaskPredictor:
    model.require_task()
    for predictor in subclasses_beside(TaskPredictor):  # type: ignore[type-abstract]
        if predictor.task == model.task:
            return predictor(model, top=top)
    raise InputError(f"{model.origin} is a {model.task} model: use `heedful translate`.")
