"""Any number of labels for a text or a pair."""

import math
from typing import Any

from torch import nn

from heedful.pipeline.networks.bert import Encoder
from heedful.pipeline.networks.heads.base import Foreign, Imported
from heedful.pipeline.networks.heads.classification import (
    ClassificationHead,
    ClassificationHeadConfig,
)

_PROBLEM = "multi_label_classification"


class MultiLabelHead(ClassificationHead):
    """p(label i) = sigmoid(logit i), for each label alone."""

    name = task = "multilabel"

    def __init__(self, encoder: Encoder, config: ClassificationHeadConfig) -> None:
        super().__init__(encoder, config)
        # About one label for a text. From p = 1/2, the first steps would go into saying no to all.
        nn.init.constant_(self.classifier.bias, -math.log(config.outputs))

    @classmethod
    def from_huggingface(cls, checkpoint: Foreign) -> Imported | None:
        labels = checkpoint.labels_if_it_is(cls)
        if not labels or checkpoint.config.get("problem_type") != _PROBLEM:
            return None
        return Imported(ClassificationHeadConfig(outputs=len(labels)), labels)

    def huggingface_config(self, labels: list[str] | None) -> dict[str, Any]:
        return super().huggingface_config(labels) | {"problem_type": _PROBLEM}
