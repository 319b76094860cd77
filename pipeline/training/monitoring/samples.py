"""A few validation sentences, as the model translates them from step to step."""

import logging

from pytorch_lightning import Trainer
from pytorch_lightning.loggers import TensorBoardLogger

from heedful.preprocessing.reporting.blocks import clipped
from heedful.preprocessing.utils.text import printable

log = logging.getLogger(__name__)

MOST_STEPS = 24  # that are kept
_LONGEST = 300  # characters


class SampleLog:
    def __init__(self) -> None:
        self.steps: dict[int, list[list[str]]] = {}  # source, reference and output of each sample

    def add(self, trainer: Trainer, outputs: list[tuple[str, str, str]]) -> None:
        samples = [[clipped(text, _LONGEST) for text in each] for each in outputs]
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
