"""All that we use of Lightning's private names. pyproject.toml bounds its version for them."""

from pytorch_lightning import Trainer


def set_global_step(trainer: Trainer, step: int) -> None:
    """For a resume without the loops' stored counters."""
    loop = trainer.fit_loop.epoch_loop
    loop.automatic_optimization.optim_progress.optimizer.step.total.completed = step
    _assign(loop, "_batches_that_stepped", step)  # the step of what callbacks log


def take_over_sigterm(trainer: Trainer) -> bool:
    """Whether one has come already. Lightning's agreement on it waits for the device each step."""
    received = trainer.received_sigterm
    _assign(trainer._signal_connector, "received_sigterm", False)
    _assign(trainer.fit_loop.epoch_loop, "_broadcast_sigterm_tensor", lambda: None)
    return received


def _assign(owner: object, name: str, value: object) -> None:
    """A plain assignment would do nothing, in silence, once the name is gone."""
    getattr(owner, name)
    setattr(owner, name, value)
