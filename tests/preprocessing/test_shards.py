"""However the work is divided, wherever it runs and whatever dies, the folder is the same."""

import asyncio
import gzip
import json
import logging
import multiprocessing
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import dask
import datasets
import numpy as np
import pytest
from distributed import LocalCluster, Scheduler, Security
from distributed.comm import connect

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.instances.masking import Masker
from heedful.preprocessing.prepare import prepare
from heedful.preprocessing.stages.pretraining import PretrainingStage
from heedful.preprocessing.stages.translation import TranslationStage
from heedful.preprocessing.storage import shards
from heedful.preprocessing.storage.prepared import PreparedFolder

# Sizes that the coordinator alone applies, so that other processes need not know of them.
SMALL = {
    "heedful.preprocessing.stages.reading.SMALLEST_SHARD_BYTES": 4_000,
    "heedful.preprocessing.stages.reading._GROWTH_BYTES": 1,
    "heedful.preprocessing.storage.assembly._BLOCK_BYTES": 20_001,
}
MANY_PLANS = {
    "heedful.preprocessing.instances.planner.PLAN_TOKENS": 3_000,
    "heedful.preprocessing.instances.store.RUN_TOKENS": 100,
}
RENDER = "heedful.preprocessing.prepare.render_page"
JOBS = {
    "pairs": (TranslationStage, {"input": "pairs.tsv", "max_length": 40, "vocab_size": 400}),
    "documents": (PretrainingStage, {"input": "a.txt", "vocab_size": 200, "whole_word": True}),
}


@pytest.fixture(autouse=True)
def inputs(write, prose, tmp_path, monkeypatch):
    """Each has a duplicate far from its original."""
    monkeypatch.chdir(tmp_path)
    sentences = prose(25).replace("\n\n", "\n").splitlines()
    rows = [f"{each}\t{each[::-1]}\n" for each in sentences]
    write("pairs.tsv", "".join(["source\ttarget\n", *rows, "a\t\n", "b\tb\n", rows[0]]))
    write("a.txt", f"{prose(40)}\n{prose(1)}\n\u200b\n")


@pytest.fixture
def patch(monkeypatch):
    return lambda sizes: [monkeypatch.setattr(*each) for each in sizes.items()]


def run(job, out, **options):
    stage, settings = JOBS[job]
    prepare(stage(out=out, **settings | options))
    assert not list(Path().glob(".*"))
    return Path(out)


def content(folder):
    """But for the settings that say where and by whom it was written."""
    files = {str(f.relative_to(folder)): f.read_bytes() for f in folder.rglob("*") if f.is_file()}
    manifest = json.loads(files["manifest.json"])
    del manifest["settings"]["out"], manifest["settings"]["workers"], files["report.html"]
    return files | {"manifest.json": manifest}


def rows_and_report(folder):
    report = json.loads((folder / "report.json").read_text())
    del report["vocabularies"]["tokenizer.json"]["tokens_per_word"]  # of a sample of each chunk
    rows = {name: split.to_dict() for name, split in datasets.load_from_disk(folder).items()}
    manifest = content(folder)["manifest.json"]
    dropped = sorted((folder / "dropped.jsonl").read_text().splitlines())
    return rows, report, dropped, manifest["fingerprint"]


@pytest.fixture
def written(monkeypatch):
    """The shards that this process writes."""
    names, rename = [], Path.rename

    def renaming(source, target):
        if target.parent.name.startswith("shards-"):
            names.append(target.name)
        return rename(source, target)

    monkeypatch.setattr(Path, "rename", renaming)
    return names


@pytest.mark.parametrize("job", JOBS)
def test_many_shards_give_the_records_and_the_report_of_one(patch, written, job):
    whole = rows_and_report(run(job, "whole"))
    assert "read-train-1" not in written and whole[1]["dropped"]["duplicate"] == 1
    patch(SMALL)
    assert rows_and_report(run(job, "many")) == whole
    assert {"read-train-3", "encode-train-3"} <= set(written)


def test_files_in_other_shards_follow_the_first_in_direction(write, patch, written, caplog):
    rows = "".join(f"{'eins ' * 9}{n}\tone {n}\n" for n in range(150))
    write("in/1.tsv.gz", gzip.compress(f"de\ten\n{rows}".encode()))
    write("in/2.tsv", "en\tde\n" + "".join(f"two {n}\t{'zwei ' * 9}{n}\n" for n in range(200)))
    write("in/3.tsv", "".join(f"drei {n}\tthree {n}\tby me\n" for n in range(500)))
    patch(SMALL)
    folder = PreparedFolder.open(run("pairs", "out", input="in", valid_size=0, max_length=99))
    sources = map(folder.vocabulary.decode, folder.train.values("source", range(850)))
    assert [source[:4] for source in sources] == [
        *["eins"] * 150,
        *["zwei"] * 200,
        *["drei"] * 500,
    ]
    assert "read-train-4" in written
    assert caplog.messages == ["in/3.tsv has more than two columns. The first two are read."]


def test_the_first_fault_is_named_with_its_true_line_and_nothing_is_left(write, patch, tmp_path):
    rows = ["some words\tandere Worte\n"] * 900
    rows[700] = rows[899] = "one\ttoo\tmany\n"
    write("pairs.tsv", "".join(rows))
    patch(SMALL)
    with pytest.raises(InputError, match=r"^pairs\.tsv, line 701 has 3 fields"):
        run("pairs", "out")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.txt", "pairs.tsv"]


@pytest.mark.parametrize("next_sentence", [True, False])
def test_several_planners_keep_every_promise_of_one(write, patch, bert_entries, next_sentence):
    """Word 7 of document 2 is d2w7. The documents of one sentence all come first."""
    sizes = [1] * 150 + [12] * 150
    words = [[f"d{d}w{w}" for w in range(4 * size)] for d, size in enumerate(sizes)]
    lines = ((" ".join(each[at : at + 4]) for at in range(0, len(each), 4)) for each in words)
    write("b.txt", "\n\n".join(map("\n".join, lines)))
    options = {"input": "b.txt", "vocab_size": None, "whole_word": False, "max_length": 20}
    options |= {"vocabulary": bert_entries(*(word for each in words for word in each))}
    options |= {"next_sentence": next_sentence, "dupe_factor": 2, "valid_size": 0}
    one = PreparedFolder.open(run("documents", "one", **options))
    patch(SMALL | MANY_PLANS)
    folder = PreparedFolder.open(run("documents", "many", **options))
    assert folder.fingerprint != one.fingerprint

    indices, masker = np.arange(len(folder.train)), Masker.of(folder)
    tokens, lengths, positions, labels = masker.stored(folder.train, indices)
    assert np.array_equal(masker.draw(folder.train, indices, seed=0, epoch=0).tokens, tokens)
    tokens[positions] = labels
    if not next_sentence:
        assert set(np.bincount(tokens)[5:]) == {2}
        return
    is_random, reaches = folder.train.values("is_random_next", indices), []
    for ids, label in zip(np.split(tokens, lengths.cumsum()), is_random, strict=False):
        sides = " ".join(folder.vocabulary.tokens(ids[1:-1])).split("[SEP]")
        a, b = ([tuple(map(int, w[1:].split("w"))) for w in side.split()] for side in sides)
        assert all(x == [(x[0][0], x[0][1] + n) for n in range(len(x))] for x in (a, b))
        assert label == (a[0][0] != b[0][0])
        reaches.append(abs(a[0][0] - b[0][0]))
    assert np.mean(is_random) == pytest.approx(0.5, abs=0.01) and max(reaches) > 250


KILLED = """
import os, pkgutil, signal, sys
from pathlib import Path
from heedful.preprocessing.prepare import prepare
from heedful.preprocessing.stages.pretraining import PretrainingStage

for name, size in {sizes}.items():
    module, _, constant = name.rpartition(".")
    setattr(pkgutil.resolve_name(module), constant, size)

def rename(source, target, rename=Path.rename):
    if target.name == "encode-train-2":
        os.kill(os.getpid(), signal.SIGKILL)
    return rename(source, target)

Path.rename = rename
prepare(PretrainingStage(out="out", **{settings}))
"""


def test_after_a_kill_only_unfinished_and_damaged_shards_are_redone(patch, written):
    patch(SMALL | MANY_PLANS)
    unbroken, in_all = content(run("documents", "unbroken")), written[:]
    script = KILLED.format(sizes=SMALL | MANY_PLANS, settings=JOBS["documents"][1])
    assert subprocess.run([sys.executable, "-c", script], timeout=120).returncode == -signal.SIGKILL
    assert not Path("out").exists()
    next(Path().glob(".out.partial/shards-*/encode-train-0/ids")).write_bytes(b"")
    written.clear()
    assert content(run("documents", "out")) == unbroken
    assert written == ["encode-train-0", *in_all[in_all.index("encode-train-2") :]]


@pytest.mark.parametrize("changed", [False, True])
def test_ctrl_c_keeps_the_shards_for_the_same_input_alone(patch, written, changed):
    patch(SMALL)
    with mock.patch(RENDER, side_effect=KeyboardInterrupt), pytest.raises(KeyboardInterrupt):
        run("pairs", "out")
    in_all = written[:]
    written.clear()
    if changed:
        Path("pairs.tsv").write_text(Path("pairs.tsv").read_text().replace("b", "p"))
    run("pairs", "out")
    assert written == in_all * changed


def killing_once(monkeypatch, shard, kill):
    """When the coordinator has taken that shard, and others of its step are in hand."""
    taken, killed = shards.Shards._taken, []

    def taking(self, folder, marker):
        if folder.name == shard and not killed:
            killed.append(kill())
        return taken(self, folder, marker)

    monkeypatch.setattr(shards.Shards, "_taken", taking)
    return killed


def test_local_workers_give_the_same_folder_though_one_is_killed(patch, monkeypatch, caplog):
    patch(SMALL | MANY_PLANS)
    unbroken = content(run("documents", "unbroken"))
    killing_once(monkeypatch, "encode-train-0", lambda: multiprocessing.active_children()[0].kill())
    assert content(run("documents", "out", workers=2)) == unbroken
    assert "A worker process ended early" in caplog.text
    assert not multiprocessing.active_children()


@pytest.fixture
def cluster(tmp_path_factory):
    """A scheduler, and a worker of another process and folder."""
    loopback = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    elsewhere = tmp_path_factory.mktemp("worker")
    options = {"processes": False, "threads_per_worker": 1, "silence_logs": logging.CRITICAL}
    with LocalCluster(n_workers=0, local_directory=elsewhere, **loopback, **options) as cluster:
        command = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address]
        command += ["--host=127.0.0.1", "--dashboard-address=127.0.0.1:0", "--no-dashboard"]
        with subprocess.Popen([*command, "--no-nanny", "--nthreads=1"], cwd=elsewhere) as worker:
            try:
                cluster.wait_for_workers(1, timeout=120)
                yield cluster, worker
            finally:
                worker.kill()


def test_dask_gives_the_same_folder_though_a_worker_is_killed(cluster, patch, monkeypatch):
    cluster, worker = cluster
    address = cluster.scheduler_address
    patch(SMALL | MANY_PLANS)
    assert content(run("pairs", "dask", scheduler=address)) == content(run("pairs", "local"))

    if Path("/proc/self/cwd").exists():  # which is another folder in each process
        with pytest.raises(InputError, match=r"worker .* cannot see /proc/self/cwd/pairs\.tsv"):
            run("pairs", "out", scheduler=address, input="/proc/self/cwd/pairs.tsv")
    with monkeypatch.context() as newer, pytest.raises(InputError, match="another version of"):
        newer.setattr("heedful.preprocessing.engines.cluster.code_version", lambda: "newer")
        run("pairs", "out", scheduler=address)

    def replace_the_worker():
        worker.kill()
        cluster.scale(1)

    unbroken = content(run("documents", "unbroken"))
    killed = killing_once(monkeypatch, "encode-train-0", replace_the_worker)
    assert content(run("documents", "out", scheduler=address)) == unbroken
    assert killed and worker.wait() == -signal.SIGKILL


@pytest.mark.parametrize("is_open", [False, True])
def test_a_closed_or_silent_port_gets_a_message(monkeypatch, is_open):
    monkeypatch.setattr("heedful.preprocessing.engines.cluster._SECONDS_TO_CONNECT", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as reserved:
        address = "tcp://{}:{}".format(*reserved.getsockname())
        if not is_open:
            reserved.close()
        with pytest.raises(InputError, match=f"Cannot reach a Dask scheduler at .*{address}"):
            run("pairs", "out", scheduler=address)


@pytest.mark.parametrize("change", ["replaced", "restored", "broken", "added"])
def test_an_input_that_changes_meanwhile_is_not_published(write, patch, monkeypatch, change):
    whole = Path("pairs.tsv").read_text()
    file = Path(write("in/a.tsv", whole))

    def edit():
        if change == "added":
            write("in/b.tsv", whole)
            return
        times = file.stat().st_atime_ns, file.stat().st_mtime_ns
        file.write_text(whole.replace("\t", "\t\t" if change == "broken" else "\ta"))
        if change == "restored":
            file.write_text(whole)
            os.utime(file, ns=times)

    patch(SMALL)
    killing_once(monkeypatch, "read-train-0", edit)
    with pytest.raises(InputError, match=r"in/[ab]\.tsv changed while the input was read"):
        run("pairs", "out", input="in")
    assert not list(Path().glob("*out*"))


@pytest.mark.skipif(not shutil.which("openssl"), reason="the manual's commands need openssl")
@pytest.mark.parametrize("page", ["large-corpora.md", "scaling.md"])
def test_the_manuals_cluster_lets_in_only_who_has_its_key(page):
    manual = (Path(__file__).parents[2] / "docs" / page).read_text("utf-8")
    lines = re.findall(r"^(?:\$ )?((?:openssl|export DASK).*)", manual, re.MULTILINE)

    def security():
        script = "\n".join([f"keys={tempfile.mkdtemp(dir='.')}", *lines, "env"])
        shown = subprocess.run(["bash", "-ec", script], capture_output=True, text=True, check=True)
        variables = dict(re.findall(r"^(DASK_\w+)=(.*)", shown.stdout, re.MULTILINE))
        merged = dask.config.merge(dask.config.config, dask.config.collect_env(variables))
        with dask.config.set(merged):
            return Security()

    async def attempts():
        ours, stranger = security(), security()
        stranger.tls_ca_file = ours.tls_ca_file  # the certificate is no secret
        loopback = {"host": "tls://127.0.0.1:0", "dashboard_address": "127.0.0.1:0"}
        async with Scheduler(security=ours, **loopback) as scheduler:
            await (
                await connect(scheduler.address, 5, **ours.get_connection_args("client"))
            ).close()
            with pytest.raises(OSError):
                await connect(scheduler.address, 0.3, **stranger.get_connection_args("client"))

    assert "tcp://" not in manual
    asyncio.run(attempts())
