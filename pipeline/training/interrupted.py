"""The end of a run that is nobody's mistake."""

import signal

_NAMES = ("SIGHUP", "SIGINT", "SIGTERM", "SIGUSR1", "SIGUSR2")  # submitit asks SLURM for the last
STOP_SIGNALS = [each for each in signal.Signals if each.name in _NAMES]


class Interrupted(Exception):
    """A signal came, or another rank ended. `status` is for the process to exit with."""

    def __init__(self, what: str, status: int) -> None:
        super().__init__(f"{what} The same command goes on from the last checkpoint.")
        self.status = status
