"""A few validation sentences, as the model translates them from step to step."""

import logging
from typing import Any

from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.loggers import TensorBoardLogger

from heedful.pipeline.reports.blocks import clipped
from heedful.pipeline.tasks.base import Task
from heedful.preprocessing.utils.text import printable

log = logging.getLogger(__name__)

MOST_STEPS = 24  # that are kept
_LONGEST = 300  # characters


class SampleLog(Callback):
    state_key = "Samples"  # in stored checkpoints, whatever the class is called

    def __init__(self, task: Task) -> None:
        self.task = task
        self.steps: dict[int, list[list[str]]] = {}  # source, reference and output of each sample

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        samples = [[clipped(text, _LONGEST) for text in each] for each in self.task.samples]
        if not samples:
            return
        if len(self.steps) >= MOST_STEPS:  # the one that is nearest to its neighbours goes
            kept = list(self.steps)
            gaps = zip(kept, kept[1:], kept[2:], strict=False)
            del self.steps[min(gaps, key=lambda three: three[2] - three[0])[1]]
        self.steps[trainer.global_step] = samples
        if not trainer.is_global_zero:
            return
        boards = [each for each in trainer.loggers if isinstance(each, TensorBoardLogger)]
        for number, sample in enumerate(samples, 1):
            source, reference, output = map(printable, sample)
            log.info(f"  {source}\n    -> {output}")
            # TensorBoard reads Markdown, which leaves indented text as it is.
            text = f"    source:    {source}\n    reference: {reference}\n    output:    {output}"
            for board in boards:
                board.experiment.add_text(f"samples/{number}", text, trainer.global_step)

    def state_dict(self) -> dict[str, Any]:
        return {"steps": self.steps} if self.steps else {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.steps = state_dict["steps"]
