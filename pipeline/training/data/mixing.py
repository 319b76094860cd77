"""mix.NAME=DIR share.NAME=X: other prepared folders that give a share of each step's tokens."""

import logging
import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import chain
from typing import NamedTuple

from heedful.pipeline.networks.registry import Architecture
from heedful.pipeline.ops.packed import Ints
from heedful.pipeline.tasks.base import Task
from heedful.pipeline.training.data.batch_plan import BatchPlan, interleaved
from heedful.pipeline.training.settings import Settings
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.languages import are_opposite, languages_in
from heedful.preprocessing.stages.sharded import ShardedStage
from heedful.preprocessing.storage.joined import JoinedSplit
from heedful.preprocessing.storage.prepared import PreparedFolder

log = logging.getLogger(__name__)


class Mixed(NamedTuple):
    name: str
    folder: PreparedFolder
    share: float


def open_mix(given: Settings, task: type[Task], data: PreparedFolder) -> list[Mixed]:
    """By name, so that the order of the settings changes nothing."""
    mix = []
    for name, path in sorted(given.mix.items()):
        setting = f"mix.{name}={path}"
        if task.same_in_a_mix is None:
            raise InputError(f"{setting} does not work with {data.task} data. Leave it out.")
        folder = PreparedFolder.open(path)
        if folder.task != data.task:
            raise InputError(f"{setting} is {folder.task} data, and {data.path} is {data.task}.")
        if vocabularies_of(folder) != vocabularies_of(data):
            raise InputError(
                f"{setting} has another vocabulary than {data.path}, so the same ids mean other "
                f"tokens. Prepare it with vocabulary={data.path}."
            )
        for key in task.same_in_a_mix:
            if (theirs := folder.settings[key]) != (ours := data.settings[key]):
                raise InputError(
                    f"{setting} was prepared with {key}={theirs}, and {data.path} with {ours}. "
                    "Prepare them alike."
                )
        mix.append(Mixed(name, folder, given.share[name]))
    return mix


def require_direction(data: PreparedFolder, mix: Sequence[Mixed]) -> None:
    ours = languages_in(data.info)
    for name, folder, _ in mix:
        if are_opposite(theirs := languages_in(folder.info), ours):
            raise InputError(
                f"mix.{name}={folder.path} is {' to '.join(theirs)}, and {data.path} is "
                f"{' to '.join(ours)}. Prepare it with vocabulary={data.path}, which turns a table "
                "round, or with source= and target= swapped."
            )


def leaks_of(task: type[Task], folders: Sequence[PreparedFolder]) -> list[list[int]]:
    """For each folder of a mix, its training records that hold another one's validation texts."""
    left_out: list[list[int]] = [[] for _ in folders]
    if len(folders) == 1 or not issubclass(stage := task.stage, ShardedStage):
        return left_out
    validated = list(map(stage.validation_texts, folders))
    for number, folder in enumerate(folders):
        held = list(chain(*validated[:number], *validated[number + 1 :]))
        found = stage.records_holding(folder, held).tolist() if held else []
        why = f"training records of {folder.path} hold validation texts of another folder"
        if len(found) == len(folder.train):
            log.warning(f"All {why}. They are kept, so its scores say nothing about unseen text.")
        elif found:
            log.info(f"{len(found):,} of the {len(folder.train):,} {why}, and are left out.")
            left_out[number] = found
    return left_out


def require_positions(architecture: Architecture, mix: Sequence[Mixed]) -> None:
    positions = getattr(architecture.config, "max_positions", None) or math.inf
    for name, folder, _ in mix:
        if (length := folder.settings["max_length"]) > positions:
            raise InputError(
                f"mix.{name}={folder.path} has max_length={length}, and the model has "
                f"{positions:,} positions. Prepare it with a lower max_length."
            )


def own_tokens(batch_tokens: int, mix: Sequence[Mixed]) -> int:
    """What is left of a step for `data=`."""
    return max(1, round(batch_tokens * (1 - sum(each.share for each in mix))))


def vocabularies_of(folder: PreparedFolder) -> tuple[str, str]:
    return folder.vocabulary.fingerprint, folder.target_vocabulary.fingerprint


class MixedPlan:
    """The first folder sets the steps. Each other goes round its own epochs, at its own pace.

    Each pass over a folder gives its records new numbers in the joined split, and so new masks.
    """

    def __init__(self, split: JoinedSplit, first: BatchPlan, others: Sequence[float]) -> None:
        """`first` plans the split's first part, and `others` are the shares of the rest."""
        self.split, self.plans, shares = split, [first], [1 - sum(others), *others]
        for number in range(1, len(split.parts)):
            self.plans.append(type(first)(split.lengths_of(number), 1, first.seed + number))
        self.lengths, self.seed, self.in_runs = split.lengths, first.seed, first.in_runs
        self.steps_per_epoch, self.tokens = first.steps_per_epoch, round(first.tokens / shares[0])
        pace = Fraction(first.tokens, first.steps_per_epoch) / Fraction(shares[0])
        self._paces = [pace * Fraction(share) for share in shares]  # tokens in a step

    def records(self, step: int) -> Ints:
        parts = [
            records + (offset + epoch * len(self.split))
            for plan, offset, span in self._spans(step)
            for epoch, records in plan.between(*span)
        ]
        return interleaved(parts, self.lengths)

    def epoch(self, step: int) -> int:
        return 1 + step // self.steps_per_epoch  # 0 would give each pass the stored masks

    def runs_due(self, step: int, rank: int, ranks: int) -> set[range]:
        return {
            range(offset + run.start, offset + run.stop)
            for plan, offset, span in self._spans(step)
            for run in plan.runs_between(*span, rank, ranks)
        }

    def _spans(self, step: int) -> Iterator[tuple[BatchPlan, int, tuple[int, int]]]:
        offsets = self.split.firsts[:-1].tolist()
        for plan, offset, pace in zip(self.plans, offsets, self._paces, strict=True):
            yield plan, offset, (math.ceil(step * pace), math.ceil((step + 1) * pace))


Plan = BatchPlan | MixedPlan
