"""Speed and memory of `prepare`. prepare_shards.py measures how it scales.

    python benchmarks/prepare_speed.py DATA speed text pairs gigabyte

DATA holds wikipedia-en/ (WikiExtractor files) and tatoeba-spa/spa.txt.gz (a table of pairs). Larger
corpora are varied copies of those. Each run is a new process, timed on the wall clock from its
start to its end, so use a quiet machine. Linux only: memory is read from /proc.
"""

import argparse
import itertools
import multiprocessing
import os
import re
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

from tokenizers import Tokenizer

from heedful.preprocessing.prepare import prepare
from heedful.preprocessing.readers.documents import DocumentReader
from heedful.preprocessing.readers.files import find_files
from heedful.preprocessing.readers.lines import WHOLE
from heedful.preprocessing.readers.pairs import read_pairs
from heedful.preprocessing.stages.base import Stage
from heedful.preprocessing.stages.pretraining import PretrainingStage
from heedful.preprocessing.stages.translation import TranslationStage

LONG_WORD = re.compile(r"\b[a-z]{11,}\b")
LINES_AT_ONCE = 1_000


class Cost(NamedTuple):
    seconds: float
    megabytes: float  # peak private memory of the process and its workers

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.megabytes:,.0f} MB"


def measure(job: Callable[[], object]) -> Cost:
    process = multiprocessing.get_context("spawn").Process(target=job)
    start, peak = time.perf_counter(), 0
    process.start()
    while process.is_alive():
        peak = max(peak, private_bytes(process.pid or 0))
        process.join(0.02)
    if process.exitcode:
        raise SystemExit(f"A run failed with status {process.exitcode}.")
    return Cost(time.perf_counter() - start, peak / 1e6)


def private_bytes(pid: int) -> int:
    """Anonymous resident memory. Mapped files are left out: the system reclaims them at will."""
    with suppress(OSError):  # the process may have ended
        found = re.search(r"RssAnon:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text())
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        return (1024 * int(found[1]) if found else 0) + sum(map(private_bytes, map(int, children)))
    return 0


def encode_alone(tokenizer_file: Path, corpus: Path) -> None:
    """The fastest way that `tokenizers` has to get the ids of a file's lines."""
    tokenizer = Tokenizer.from_file(str(tokenizer_file))
    with corpus.open(encoding="utf-8") as file:
        while lines := list(itertools.islice(file, LINES_AT_ONCE)):
            for encoding in tokenizer.encode_batch_fast(lines, add_special_tokens=False):
                _ = encoding.ids


def copies(texts: list[str]) -> Iterator[str]:
    """The texts, then copies without end: none a duplicate, and each with new long words."""
    yield from texts
    pieces = [LONG_WORD.sub("\\g<0>\0", f"{text} \0").split("\0") for text in texts]
    for copy in map(str, itertools.count(1)):
        yield from map(copy.join, pieces)


def documents_of(path: Path) -> Iterator[str]:
    for file in find_files(str(path)):
        yield from (each.text for each in DocumentReader().open([file], [WHOLE], ())[1])


def pair_lines(data: Path, step: int = 1) -> Iterator[str]:
    pairs = list(read_pairs(input=str(data / "tatoeba-spa/spa.txt.gz")))[::step]
    # The file is sorted by length, and its first part should be like the whole.
    pairs = [pair for start in range(10) for pair in pairs[start::10]]
    sides = copies([pair.source for pair in pairs]), copies([pair.target for pair in pairs])
    yield from (f"{source}\t{target}\n" for source, target in zip(*sides, strict=True))


@dataclass
class Bench:
    data: Path
    work: Path
    scale: float
    repeats: int

    def text(self, megabytes: int) -> Path:
        documents = list(documents_of(self.data / "wikipedia-en"))
        path = self.work / f"text-{megabytes}.txt"
        with path.open("wb") as file:
            for text in copies(documents):
                if file.tell() >= megabytes * 1e6 * self.scale:
                    break
                file.write(f"{text}\n\n".encode())
        return path

    def table(self, count: int) -> Path:
        lines = pair_lines(self.data, max(1, round(1 / self.scale)))
        path = self.work / f"pairs-{count}.tsv"
        with path.open("w", encoding="utf-8") as file:
            file.writelines(itertools.islice(lines, round(count * self.scale)))
        return path

    @cached_property
    def wordpiece(self) -> Path:
        out = self.work / "wordpiece"
        prepare(PretrainingStage(input=str(self.text(12)), out=str(out), vocab_size=30_522))
        return out / "tokenizer.json"

    def job(self, stage: type[Stage], corpus: Path, **options: Any) -> Callable[[], object]:
        options = {"workers": 1} | options
        return partial(prepare, stage(input=str(corpus), out=str(self.work / "out"), **options))

    def compare(self, jobs: dict[str, Callable[[], object]]) -> list[Cost]:
        """Run the jobs in turn, so that all meet the same load, and print each one's medians."""
        runs: dict[str, list[Cost]] = {name: [] for name in jobs}
        for _, (name, job) in itertools.product(range(self.repeats), jobs.items()):
            runs[name].append(measure(job))
            shutil.rmtree(self.work / "out", ignore_errors=True)
        costs = [Cost(*map(statistics.median, zip(*each, strict=True))) for each in runs.values()]
        for name, cost in zip(jobs, costs, strict=True):
            print(f"  {name}: {cost}", flush=True)
        return costs


def size(corpus: Path) -> str:
    return f"{corpus.stat().st_size / 1e6:,.1f} MB"


def speed(bench: Bench) -> Iterable[str]:
    """Instances from a given vocabulary, beside `tokenizers` alone, on one core."""
    corpus = bench.text(12)
    build = partial(bench.job, PretrainingStage, corpus, vocabulary=str(bench.wordpiece))
    alone, once, tenfold = bench.compare(
        {
            f"tokenizers alone on {size(corpus)}": partial(encode_alone, bench.wordpiece, corpus),
            "prepare": build(),
            "prepare dupe_factor=10": build(dupe_factor=10),
        }
    )
    yield f"speed: {alone.seconds / once.seconds:.0%} of tokenizers alone"
    yield f"dupe_factor=10: {tenfold.seconds / once.seconds:.2f} times as long"


def growth(bench: Bench, jobs: dict[str, Callable[[], object]]) -> Iterable[str]:
    small, large = bench.compare(jobs)
    yield f"time grows {large.seconds / small.seconds:.1f} times"
    yield f"memory grows {large.megabytes / small.megabytes:.2f} times"


def text(bench: Bench) -> Iterable[str]:
    """Ten times the text, with the training of a vocabulary."""
    corpora = bench.text(12), bench.text(120)
    return growth(bench, {size(each): bench.job(PretrainingStage, each) for each in corpora})


def pairs(bench: Bench) -> Iterable[str]:
    """Ten times the pairs, with the training of a vocabulary."""
    jobs = {
        f"{count * bench.scale:,.0f} pairs": bench.job(TranslationStage, bench.table(count))
        for count in (100_000, 1_000_000)
    }
    return growth(bench, jobs)


def gigabyte(bench: Bench) -> Iterable[str]:
    """One large corpus on two workers, with the training of a vocabulary."""
    corpus = bench.text(1_000)
    cost = measure(bench.job(PretrainingStage, corpus, workers=2))
    shutil.rmtree(bench.work / "out")
    yield f"{size(corpus)}: {cost}"


def main() -> None:
    parts = {part.__name__: part for part in (speed, text, pairs, gigabyte)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--scale", type=float, default=1, help="multiplies each corpus's size")
    parser.add_argument("--repeats", type=int, default=1, help="runs to take the median of")
    arguments = parser.parse_args()
    os.environ["TOKENIZERS_PARALLELISM"] = "false"  # a process is one core, for both sides
    with tempfile.TemporaryDirectory() as work:
        bench = Bench(arguments.data, Path(work), arguments.scale, arguments.repeats)
        for name in arguments.parts:
            print(f"{name}: {parts[name].__doc__}", flush=True)
            for line in parts[name](bench):
                print(f"  {line}", flush=True)


if __name__ == "__main__":
    main()
