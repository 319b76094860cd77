"""Any number of labels for a text or a pair."""

from typing import Any

from heedful.pipeline.networks.heads.base import Foreign, Imported
from heedful.pipeline.networks.heads.classification import (
    ClassificationHead,
    ClassificationHeadConfig,
)

_PROBLEM = "multi_label_classification"


class MultiLabelHead(ClassificationHead):
    """p(label i) = sigmoid(logit i), for each label alone."""

    name = task = "multilabel"
    is_regression = False

    @classmethod
    def from_huggingface(cls, checkpoint: Foreign) -> Imported | None:
        labels = checkpoint.labels_if_it_is(cls)
        if not labels or checkpoint.config.get("problem_type") != _PROBLEM:
            return None
        return Imported(ClassificationHeadConfig(outputs=len(labels)), labels, {"windows": True})

    def huggingface_config(self, labels: list[str] | None) -> dict[str, Any]:
        return super().huggingface_config(labels) | {"problem_type": _PROBLEM}
