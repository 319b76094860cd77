from heedful.pipeline.inference.predictors.base import TaskPredictor
from heedful.pipeline.model import inferring


class Counter(TaskPredictor):
    task = "counting"

    @inferring
    def predict(self, queries):
        rates = (
            self.model.network(inputs).exp() for _, inputs in self.batches(self.encode(queries))
        )
        return [{"count": round(rate)} for batch in rates for rate in batch.tolist()]
