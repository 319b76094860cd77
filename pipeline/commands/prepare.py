"""heedful prepare"""

import dataclasses

from hydra.utils import get_class

from heedful.pipeline.commands.hydra.command_line import CommandLine, literal_keys, parse_value
from heedful.pipeline.commands.hydra.files import resolved
from heedful.pipeline.commands.output.files import writing
from heedful.pipeline.commands.usage import presets
from heedful.pipeline.training.settings import Settings
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.prepare import prepare
from heedful.preprocessing.stages.base import Stage

_CHOICES = ("task", "experiment")


def run(line: CommandLine) -> None:
    summary = prepare(stage_of(line))
    with writing(None) as out:  # it names the user's labels, which may be in any script
        print(summary, file=out)


def stage_of(line: CommandLine) -> Stage:
    typed = {key: value for key, value in line.values.items() if key not in _CHOICES}
    composed = line.compose(without=typed)
    config = resolved(composed, "prepare") or {}
    if "_target_" not in config:
        raise InputError(f"`heedful prepare` needs task=, one of: {', '.join(presets('task'))}.")
    stage: type[Stage] = get_class(config.pop("_target_"))
    # The stage's fields are the settings, and hold their defaults.
    names, literal = [field.name for field in dataclasses.fields(stage)], literal_keys(stage)
    if astray := sorted(set(names).intersection(composed) - Settings.__annotations__.keys()):
        raise InputError(f"In a YAML file, {astray[0]} belongs under `prepare:`.")
    for key, value in typed.items():
        if key not in names:
            raise line.unknown_key(key, [*names, *_CHOICES])
        if key not in literal:
            config[key] = parse_value(key, value)
    if "vocabulary" in typed and "vocab_size" not in typed:
        config.pop("vocab_size", None)  # an experiment's
    return line.typed(stage, config, composed)
