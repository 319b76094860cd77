"""The training settings that suit a translator, its corpus and the length of its run."""

import numpy as np

from heedful.pipeline.networks.config import NetworkConfig
from heedful.pipeline.networks.recurrent import RecurrentConfig
from heedful.pipeline.networks.transformer import TransformerConfig
from heedful.pipeline.tasks.base import MUON_MOMENTUM, Suggestion, power_of_two

SIZES = {
    "transformer_micro": 0,
    "transformer_tiny": 5e4,
    "transformer_small": 1.5e6,
    "transformer_base": 2e7,
    "transformer_big": 1e8,
}
SHORTEST_RUN, SHORT_RUN, LONG_RUN = 5e5, 2e6, 15e6  # target tokens, over all epochs
HARMLESS_EXPOSURE, WIDE = 0.65, 512
WEIGHT_DECAY, DECAY_EPOCHS = 0.1, 5
FARTHEST_MOVE = 14  # of a trained model, in steps at the usual rate


def from_scratch(tokens: int, config: NetworkConfig, epochs: float | None) -> Suggestion:
    """`tokens` are those of an epoch's targets."""
    suggested = round(_usual_epochs(tokens))
    epochs = epochs or suggested
    # A model learns pairs by heart sooner if it is wide, they are few, and it meets them often.
    exposure = epochs * config.width / tokens**0.5
    dropout = min(_between(exposure, (0.9, 5.3), (0.1, 0.3)), _between(epochs, (5, 30), (0.1, 0.3)))
    if config.width < WIDE:
        dropout = min(dropout, 0.25) if exposure > HARMLESS_EXPOSURE else 0
    word_dropout = _between(exposure, (20, 50), (0, 0.1))
    suggestion = Suggestion(
        # Below the least, Muon's work on the matrices would take longer than the batch.
        batch_tokens=power_of_two(
            max(6.6 * (epochs * tokens) ** 0.4, 4 * config.width), 512, 32_768
        ),
        epochs=suggested,
        dropout=dropout,
        lr=_usual_lr(config),
        weight_decay=WEIGHT_DECAY,
        task={"consistency": 0.0, "word_dropout": word_dropout},
    )
    has_pre_norm = isinstance(config, TransformerConfig) and config.pre_norm
    if not (has_pre_norm or isinstance(config, RecurrentConfig)):
        return suggestion
    return suggestion._replace(  # in a short run it gains from long steps that turn quickly
        muon_factor=_between(epochs * tokens, (SHORT_RUN, LONG_RUN), (2, 1)),
        muon_momentum=_between(epochs * tokens, (SHORTEST_RUN, LONG_RUN), (0.8, MUON_MOMENTUM)),
        decay_epochs=DECAY_EPOCHS if dropout and has_pre_norm else None,
    )


def from_pretrained(tokens: int, config: NetworkConfig, epochs: float | None) -> Suggestion:
    suggested = round(np.clip(_usual_epochs(tokens) / 4, 3, 10))
    epochs = epochs or suggested
    batch_tokens = power_of_two(3.2 * tokens**0.5, 512, 32_768)
    # A model forgets by how far its weights move. Only a large corpus can make up for that.
    share = FARTHEST_MOVE / (epochs * tokens / batch_tokens)
    share = min(max(share, _between(tokens, (1e5, 1e7), (0.02, 0.2))), 0.2)
    return Suggestion(
        batch_tokens=batch_tokens,
        epochs=suggested,
        dropout=_between(epochs, (10, 30), (0.1, 0.3)),
        lr=float(f"{share * _usual_lr(config):.2g}"),
        weight_decay=WEIGHT_DECAY,
        task={"consistency": 0.0, "word_dropout": 0.0},
    )


def _usual_epochs(tokens: int) -> float:
    return float(np.clip(70_000 / tokens ** (2 / 3), 6, 80))


def _usual_lr(config: NetworkConfig) -> float:
    return min(0.005, 0.64 / config.width)


def _between(x: float, ends: tuple[float, float], values: tuple[float, float]) -> float:
    """A line over log x, which is level beyond the ends."""
    return round(float(np.interp(np.log(x), np.log(ends), values)), 2)
