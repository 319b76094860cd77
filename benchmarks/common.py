"""What several benchmarks need: the command line, and files of lines."""

import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

from xopen import xopen


def heedful(*arguments: str) -> str:
    """Standard output of a command, which gets a process of its own."""
    command = [sys.executable, "-m", "heedful", *arguments]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, encoding="utf-8").stdout


def lines_of(path: Path) -> list[str]:
    """Without the blank ones."""
    with xopen(path, encoding="utf-8-sig") as file:
        return [line.rstrip("\n") for line in file if line.strip()]


def written(path: Path, lines: Iterable[str]) -> Path:
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return path
