import torch
from heedful.pipeline.inference.predictors.counting import Counter
from heedful.pipeline.networks.heads.counting import CountingHead
from heedful.preprocessing.stages.counting import CountingStage

from heedful.pipeline.networks.heads.base import HeadConfig
from heedful.pipeline.ops.filler import IGNORED, NO_FILLER, SEQUENCES
from heedful.pipeline.tasks.bert import with_head
from heedful.pipeline.tasks.labelled import LabelledExamples, LabelledTask
from heedful.preprocessing.readers.queries import Query


class CountingExamples(LabelledExamples):
    def train_batch(self, indices, epoch, filler=NO_FILLER):
        return self.inputs(indices, filler), filler.labels(
            torch.tensor(self.split.values("count", indices)), SEQUENCES
        )


class CountingTask(LabelledTask):
    stage = CountingStage
    examples_type = CountingExamples
    monitor = "accuracy"

    @classmethod
    def architecture(cls, data, base):
        return with_head(base, data, CountingHead, HeadConfig(), pairs=False)

    def losses(self, batch):
        inputs, counts = batch
        loss = torch.nn.functional.poisson_nll_loss(self.network(inputs), counts, reduction="none")
        loss = (loss * (counts != IGNORED)).sum()
        return loss[None], loss[None]

    def eval_step(self, batch, final):
        found = Counter(self.model).predict([Query([record.text]) for record in batch])
        return [each["count"] == record.count for each, record in zip(found, batch, strict=True)]

    def metrics(self, results):
        return {"accuracy": 100 * sum(results) / len(results)}
