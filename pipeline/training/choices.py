"""What a run takes where the user names nothing: the network's size, old data, and CUDA graphs.

A run that is there goes on with what it began with.
"""

import logging
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import torch

from heedful.pipeline.tasks.base import Task
from heedful.pipeline.training.data.mixing import vocabularies_of
from heedful.pipeline.training.saving.checkpoints import read_checkpoint
from heedful.pipeline.training.saving.run_folder import RunFolder
from heedful.pipeline.training.settings import Settings
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.languages import UNDETERMINED, languages_in
from heedful.preprocessing.storage.prepared import PreparedFolder

log = logging.getLogger(__name__)

EARLIER, EARLIER_SHARE = "earlier", 0.5  # the name in the mix, and the share of each step
FEWEST_EPOCHS = 6  # of the least corpus that a size suits; a shorter run does better with less


class Size(NamedTuple):
    preset: str
    model: dict[str, Any]
    shortest_run: float  # in tokens


def presets_for(task: type[Task], data: PreparedFolder) -> list[str]:
    """Those that the corpus is large enough for, from the smallest."""
    tokens = data.train.token_count
    return [name for name, fewest in task.sizes.items() if tokens >= fewest]


def sizes_for(
    given: Settings,
    task: type[Task],
    data: PreparedFolder,
    read_preset: Callable[[str], dict[str, Any]],
) -> list[Size]:
    """One, or with `minutes=` all that may fit the time, from the smallest."""
    names = presets_for(task, data)[0 if given.minutes else -1 :]
    if path := RunFolder(given.out).checkpoint_for(given.resume, given.overwrite):
        model = read_checkpoint(path, lazily=True)["run"]["given"]["model"] | {"dropout": None}
        names = [name for name in task.sizes if read_preset(name) | {"dropout": None} == model]
    dropout = {} if given.dropout is None else {"dropout": given.dropout}
    return [Size(n, read_preset(n) | dropout, FEWEST_EPOCHS * task.sizes[n]) for n in names]


def with_safe_recording(
    given: Settings, task: type[Task], earlier: dict[str, Any] | None
) -> Settings:
    """A graph would freeze what a user's own code changes between steps, and it takes memory."""
    began_without = earlier and earlier["run"]["given"].get("cuda_graphs", False) is False
    has_own_code = given.callbacks or not task.__module__.startswith("heedful.")
    saves_memory = given.micro_batch_tokens or given.trainer.activation_checkpointing
    is_unsafe = began_without or has_own_code or saves_memory or torch.version.hip
    return replace(given, cuda_graphs=False) if given.cuda_graphs is None and is_unsafe else given


def with_earlier_data(given: Settings, task: type[Task], data: PreparedFolder) -> Settings:
    """Mixes in what the run of `init=` trained on, so that the model does not forget it."""
    if given.init is None or not task.rehearses:
        return given
    if path := RunFolder(given.out).checkpoint_for(given.resume, given.overwrite):
        return _with_stored_mix(given, path)
    found = [each for each in RunFolder(given.init).training_data() if _fits(each.folder, data)]
    mix, share, total = {}, {}, sum(each.share for each in found)
    for number, (_, folder, its_share) in enumerate(found, 1):
        name = EARLIER if number == 1 else f"{EARLIER}{number}"
        mix[name] = str(folder.path)
        share[name] = max(0.001, round(EARLIER_SHARE * its_share / total, 3))
        log.info(f"So that the model keeps what it knew, {mix[name]} is mixed in as '{name}'.")
    return replace(given, mix=mix, share=share)


def _fits(earlier: PreparedFolder, data: PreparedFolder) -> bool:
    """Other languages would teach the model to answer in the wrong one."""
    sides = zip(languages_in(earlier.info), languages_in(data.info), strict=False)
    return (
        earlier.fingerprint != data.fingerprint
        and vocabularies_of(earlier) == vocabularies_of(data)
        and all(one == other or UNDETERMINED in (one, other) for one, other in sides)
    )


def _with_stored_mix(given: Settings, checkpoint: Path) -> Settings:
    stored = read_checkpoint(checkpoint, lazily=True)["run"]["resolved"]
    if not all(name.startswith(EARLIER) for name in stored["mix"]):
        return given
    found = {
        name: str(folder.path)
        for name, folder, _ in RunFolder(checkpoint.absolute().parents[1]).training_data(checkpoint)
        if name
    }
    for name in stored["mix"].keys() - found.keys():
        typed = " ".join(f"mix.{key}=DIR share.{key}={x}" for key, x in stored["share"].items())
        raise InputError(
            f"This run also trains on {stored['mix'][name]}, which is gone or has changed. Name "
            f"its new place with {typed}."
        )
    return replace(given, mix=found, share=stored["share"])
