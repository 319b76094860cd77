"""The benchmarks of large corpora and of several processes. All need Linux."""

import re
import sys
from functools import partial

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="they read /proc")

COST = r"\d+\.\d s, [\d,]+ MB"


def test_reading_counts_for_each_order_and_number_of_ranks(module, printed, pair_data):
    main = module("reading", BATCH_TOKENS=2_048).main
    size, *rows = printed(main, pair_data, ".", "--gigabytes", 0.0002, "--ranks", 1, 2)
    assert size["bytes"] == pytest.approx(200_000, rel=0.3)
    orders = [(row.pop("shuffle"), row.pop("ranks")) for row in rows]
    assert orders == [("records", 1), ("runs", 1), ("records", 2), ("runs", 2)]
    assert all(len(row) == 4 and row["times_what_it_trains_on"] >= 0 for row in rows)


def test_scaling_compares_ranks_and_survives_a_kill(
    heedful, module, printed, instance_data, forked_python, monkeypatch
):
    monkeypatch.setattr(sys, "executable", forked_python)
    small = " ".join(heedful.small("bert"))
    scaling = module("scaling", STEPS={128: 4}, TIMED=small, ROUNDS=1, KILLS={1: 1}, LATEST_KILL=0)
    scaling.KILLED += f" {small} batch_tokens=64 trainer.max_steps=4"
    speed, kills = printed(scaling.main, instance_data, "speed", "kills")
    ((one, two),) = speed["speed"]["128"]["rounds"]
    assert speed["speed"]["128"]["ratio"] == two / one
    assert kills["kills"]["1"]["kills"] == 1 and set(kills["kills"]["1"]["equal"]) == {True}


def test_prepare_speed_gives_the_cost_of_each_job(module, printed, data, monkeypatch):
    monkeypatch.setenv("TOKENIZERS_PARALLELISM", "false")  # it sets that for good
    speed = module("prepare_speed")
    _, line = printed(speed.main, data, "gigabyte", "--scale", 0.00001)
    assert re.fullmatch(rf"  0\.0 MB: {COST}", line)

    def in_this_process(job):
        job()
        return speed.Cost(2, 3)

    speed.measure = in_this_process
    lines = printed(speed.main, data, "speed", "text", "pairs", "--scale", 0.0005)
    assert sum(line.endswith(": 2.0 s, 3 MB") for line in lines) == 7
    assert "  speed: 100% of tokenizers alone" in lines and "  500 pairs: 2.0 s, 3 MB" in lines
    assert lines.count("  time grows 1.0 times") == lines.count("  memory grows 1.00 times") == 2


def test_prepare_shards_prints_its_table(heedful, module, printed, data):
    shards = module("prepare_shards")
    shards.LocalCluster = partial(shards.LocalCluster, processes=False, protocol="tcp://")
    measured, measure = [], shards.run

    def measured_once(settings, out):
        """The later ones are one process, this one."""
        if not measured:
            measured.append(measure(settings, out))
        else:
            heedful("prepare", "overwrite=true", *settings, "workers=1", f"out={out}")
        return measured[0]

    shards.run = measured_once
    *runs, header, _, workers, dask, share, memory = printed(
        shards.main, data, "work", "--megabytes", 0.01, "--pairs", 60
    )
    assert len(runs) == 8 and header == "|  | 0.01 MB | 60 pairs |"
    assert workers.endswith("| 1.00 | 1.00 |") and dask.endswith("| 1.00 | 1.00 |")
    assert re.search(r"(\| \d+\.\d% ){2}\|$", share) and re.search(r"(\| \d+ ){2}\|$", memory)
