import torch

from heedful.pipeline.inference.predictors.base import TaskPredictor


class Counter(TaskPredictor):
    task = "counting"

    @torch.no_grad()
    def predict(self, queries):
        rates = (
            self.model.network(inputs).exp() for _, inputs in self.batches(self.encode(queries))
        )
        return [{"count": round(rate)} for batch in rates for rate in batch.tolist()]
