"""Progress on standard error: a bar on a terminal, and plain lines in a log."""

import logging
import sys
import time
from datetime import timedelta

from rich import progress
from rich.console import Console

log = logging.getLogger(__name__)

SECONDS_BETWEEN_LINES, SECONDS_FOR_AN_ESTIMATE = 30, 10
SLOW_STEPS = 2  # of each start, which allocate memory and compile


class Progress:
    def __init__(self, steps: int) -> None:
        self.steps = steps
        self._bar = progress.Progress(
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TextColumn("{task.description}"),
            progress.TimeRemainingColumn(),
            console=Console(stderr=True),
            speed_estimate_period=600,
            transient=True,
            redirect_stdout=False,
        )
        self._on_terminal = sys.stderr.isatty()
        self._task = self._bar.add_task("", total=steps)
        self._last_line = time.monotonic()
        self._timed_from: int | None = None  # a step, until the estimate is given
        self._timed_since = 0.0

    def start(self, step: int) -> None:
        self._timed_from = step + SLOW_STEPS
        self._bar.reset(self._task, completed=step)
        if self._on_terminal:
            self._bar.start()

    def advance_to(self, step: int) -> None:
        self._bar.update(self._task, completed=step)
        if self._timed_from is None:
            return
        if step <= self._timed_from:
            self._timed_since = time.monotonic()
        elif (seconds := time.monotonic() - self._timed_since) > SECONDS_FOR_AN_ESTIMATE:
            left = timedelta(
                seconds=round(seconds * (self.steps - step) / (step - self._timed_from))
            )
            log.info(f"At this speed, the steps will take another {left}. minutes= sets a limit.")
            self._timed_from = None

    def stop(self) -> None:
        if self._bar.live.is_started:
            self._bar.stop()

    def show(self, row: dict[str, float]) -> None:
        figures = f"loss {row['train_loss']:.3f}"
        if row["tokens_per_second"]:
            figures += f", {row['tokens_per_second']:,.0f} tokens/s"
        self._bar.update(self._task, description=figures)
        scores = [f"{k[6:]} {v:.2f}" for k, v in row.items() if k.startswith("valid_")]
        due = time.monotonic() - self._last_line > SECONDS_BETWEEN_LINES and not self._on_terminal
        if scores or due:
            left = timedelta(seconds=round(row["seconds"] * (self.steps / row["step"] - 1)))
            validation = f"; validation {', '.join(scores)}" if scores else ""
            log.info(f"Step {row['step']:,}/{self.steps:,}: {figures}, {left} left{validation}")
            self._last_line = time.monotonic()
