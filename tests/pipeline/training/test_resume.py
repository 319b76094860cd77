"""A stopped run ends as the unbroken one does, and a fault keeps the last good checkpoint."""

import io
import shutil
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import torch

from heedful.pipeline.tasks.pretraining import PretrainingExamples
from heedful.pipeline.training.saving.checkpoints import SafeCheckpointIO
from heedful.pipeline.training.saving.run_folder import RunFolder
from heedful.preprocessing.errors import InputError

# Dropout, Muon and averaging are on, and a pass over the instances takes under 10 steps.
RUN = "trainer.max_steps=24 validate_every=8 log_every=3 batch_tokens=800 model.dropout=0.1"


def stop(step, name="SIGTERM"):
    return [f"+callbacks.x.{each}" for each in ("_target_=mishaps.Signal", f"{step=}", f"{name=}")]


def fault(step, kind):
    return [f"+callbacks.x.{each}" for each in ("_target_=mishaps.Fault", f"{step=}", f"{kind=}")]


def saved_step(run):
    return torch.load(run / "checkpoints/last.ckpt", weights_only=True)["global_step"]


@pytest.fixture(scope="module")
def train(heedful, pair_data, instance_data):
    def command(out, *settings, model="bert"):
        data = instance_data if model == "bert" else pair_data
        return [
            "train",
            f"data={data}",
            f"out={out}",
            *heedful.small(model),
            *RUN.split(),
            *settings,
        ]

    return command


@pytest.fixture(scope="module")
def unbroken(heedful, train, tmp_path_factory):
    run = tmp_path_factory.mktemp("unbroken")
    heedful(*train(run))
    return run


@pytest.fixture
def on_hangup():
    """Sets the handler of SIGHUP for one test. The tests themselves may run under nohup."""
    usual = signal.getsignal(signal.SIGHUP)
    yield partial(signal.signal, signal.SIGHUP)
    signal.signal(signal.SIGHUP, usual)


@pytest.mark.parametrize("model", ["bert", "transformer", "gru"])
def test_stops_anywhere_change_no_bit(heedful, train, outcome, on_hangup, model, tmp_path):
    on_hangup(signal.SIG_DFL)
    whole, broken = (
        train(tmp_path / out, "micro_batch_tokens=500", model=model) for out in ("whole", "broken")
    )
    heedful(*whole)
    for step, name, status in (1, "SIGINT", 130), (8, "SIGHUP", 129), (13, "SIGUSR1", 138):
        assert heedful.attempt(*broken, *stop(step, name)).status == status
        assert saved_step(tmp_path / "broken") == step
    assert heedful.attempt(*broken, *stop(24)).status == 143
    heedful(*broken)
    outcome(tmp_path / "broken").assert_identical(outcome(tmp_path / "whole"))


def test_a_signal_to_the_process_group_saves_a_run_with_loader_workers(train, tmp_path):
    command = train(tmp_path, "workers=2", *stop(3), "+callbacks.x.group=true")
    program = sys.executable, "-X", "importtime", "-m", "heedful"
    done = subprocess.run(
        [*program, *command], start_new_session=True, stderr=subprocess.PIPE, text=True, timeout=200
    )
    assert (done.returncode, saved_step(tmp_path)) == (143, 3)
    # While we have a new interpreter: it has loaded no more than it needs.
    assert " datasets\n" not in done.stderr


def test_two_ranks_resume_exactly_and_in_another_layout(
    heedful, train, torchrun, outcome, trained, instance_data, tmp_path
):
    commands = []
    for name in "ddp", "fsdp":
        two = f"trainer={name}", "trainer.devices=2", "optimizer.eps=1e-4"
        two += ("+callbacks.muon._target_=mishaps.MuonInFp32",)
        commands += [
            train(tmp_path / name, *two),
            train(tmp_path / f"{name}-broken", *two, *stop(11)),
        ]
        commands += [train(tmp_path / f"{name}-broken", *two)]
    plain = "optimizer=sgd", "optimizer.momentum=0.5", "model.dropout=0"
    heedful(*train(tmp_path / "alone", *plain))
    moving = train(tmp_path / "moved", *plain)
    assert heedful.attempt(*moving, *stop(5)).status == 143
    commands += [[*moving, "trainer=fsdp", "trainer.devices=2", *stop(10)]]
    commands += [[*moving, "trainer.devices=2", *stop(17)]]
    adapting = *plain, f"init={trained('bert')}", "freeze=1", "shuffle=runs", "trainer.max_steps=4"
    adapting += f"mix.again={instance_data}", "share.again=0.4", "validate_every=2"
    heedful(*train(tmp_path / "adapted", *adapting))
    timed = train(tmp_path / "timed", *adapting, "minutes=60")
    commands += [[*timed, "trainer=fsdp", "trainer.devices=2", *stop(2)]]
    assert torchrun.in_turn(2, commands) == [0, 143, 0, 0, 143, 0, 143, 143, 143]
    heedful(*moving)
    heedful(*timed)
    outcome(tmp_path / "timed").assert_close(outcome(tmp_path / "adapted"))
    for name in "ddp", "fsdp":
        outcome(tmp_path / f"{name}-broken").assert_identical(outcome(tmp_path / name))
    outcome(tmp_path / "fsdp").assert_close(outcome(tmp_path / "ddp"))
    outcome(tmp_path / "moved").assert_close(outcome(tmp_path / "alone"))


def test_torchrun_carries_on_after_a_rank_is_killed(train, torchrun, outcome, tmp_path):
    killed = *stop(12, "SIGKILL"), f"+callbacks.x.marker={tmp_path}/killed"
    command = train(tmp_path / "run", "trainer.devices=2", *killed)
    launcher = torchrun.command(2, "--max-restarts=1", "-m", "heedful")
    done = subprocess.run([*launcher, *command], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0 and "Going on from step 8" in done.stderr, done.stderr[-4000:]
    assert [row["step"] for row in outcome(tmp_path / "run").rows] == [
        3,
        6,
        8,
        9,
        12,
        15,
        16,
        18,
        21,
        24,
    ]


def test_under_nohup_a_lost_terminal_stops_nothing(heedful, train, on_hangup, tmp_path):
    on_hangup(signal.SIG_IGN)
    heedful(*train(tmp_path, "trainer.max_steps=3", *stop(2, "SIGHUP")))
    assert saved_step(tmp_path) == 3


def test_a_rank_that_fails_alone_exits_at_once_and_ends_the_others(train, forked_python, tmp_path):
    """As under NCCL, the other rank notices nothing, and the usual clean-up would wait for it."""
    command = train(tmp_path, "trainer.devices=2", *fault(2, "alone"))
    done = subprocess.run(  # it returns once both ranks have closed the pipe
        [forked_python, "-m", "heedful", *command], stderr=subprocess.PIPE, text=True, timeout=100
    )
    assert done.returncode == 2 and "Out of memory" in done.stderr, done.stderr


def test_callbacks_see_each_steps_gradients_and_can_save_by_the_clock(heedful, train, tmp_path):
    saving = "_target_=pytorch_lightning.callbacks.ModelCheckpoint", f"dirpath={tmp_path}/timed"
    saving += "train_time_interval._target_=datetime.timedelta", "save_top_k=-1"
    saving += ("train_time_interval.microseconds=1",)
    callbacks = [f"+callbacks.t.{each}" for each in saving]
    callbacks += ["+callbacks.x._target_=mishaps.Hooks", "+trainer.num_sanity_val_steps=1"]
    for steps in 2, 4:
        heedful(*train(tmp_path / "run", f"trainer.max_steps={steps}", *callbacks))
    assert len([*tmp_path.glob("timed/*.ckpt")]) == 4


def test_a_fault_that_a_loaders_process_finds_is_one_message(heedful, train, monkeypatch, tmp_path):
    def damaged(*_):
        raise InputError("The folder is damaged.")

    monkeypatch.setattr(PretrainingExamples, "train_batch", damaged)
    message = heedful.refuses(*train(tmp_path, "workers=1"))
    assert message.endswith("\nThe folder is damaged.\n") and "Traceback" not in message


def test_a_finished_run_is_left_alone_or_made_longer(heedful, train, outcome, unbroken, tmp_path):
    run = shutil.copytree(unbroken, tmp_path / "run")
    heedful(*train(run))
    outcome(run).assert_identical(outcome(unbroken))
    assert "made longer but not cut" in heedful.refuses(*train(run, "trainer.max_steps=9"))
    assert "optimizer.lr" in heedful.refuses(*train(run, "optimizer.lr=0.5"))
    heedful(*train(run, "trainer.max_steps=32"))
    rows = outcome(unbroken).rows
    assert outcome(run).step == 32 and outcome(run).rows[: len(rows)] == rows
    heedful(*train(run, "optimizer.lr=0.001", "overwrite=true"))
    assert outcome(run).step == 24


def test_patience_counts_across_a_stop(heedful, train, outcome, tmp_path):
    command = train(tmp_path, "optimizer.lr=0", "validate_every=2", "patience=6", "average=0")
    assert heedful.attempt(*command, *stop(5)).status == 143
    heedful(*command)
    heedful(*command)
    assert (outcome(tmp_path).step, outcome(tmp_path).metrics["best_step"]) == (8, 2)


def test_a_write_that_fails_halfway_names_its_cause_and_keeps_the_old_checkpoint(tmp_path):
    resource, path = pytest.importorskip("resource"), tmp_path / "last.ckpt"
    path.write_text("old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, limits[1]))
    try:
        with pytest.raises(InputError, match="File too large"):
            SafeCheckpointIO().save_checkpoint({"weights": torch.ones(2**20)}, path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_an_interrupt_during_a_write_stays_an_interrupt(tmp_path, monkeypatch):
    class Interrupting(io.BytesIO):
        def write(self, data):
            if len(data) > 1_000:
                raise KeyboardInterrupt
            return super().write(data)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "open", lambda *_: Interrupting())
        SafeCheckpointIO().save_checkpoint({"weights": torch.ones(1_000)}, tmp_path / "last.ckpt")


def test_a_failed_save_is_not_blamed_on_an_error_that_the_caller_is_handling(tmp_path):
    class Unsavable:
        def __reduce__(self):
            raise RuntimeError("the cause")

    try:
        raise OSError("unrelated")
    except OSError:
        with pytest.raises(RuntimeError, match="the cause"):
            SafeCheckpointIO().save_checkpoint({"state": Unsavable()}, tmp_path / "last.ckpt")


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        ("memory", "micro_batch_tokens=400"),
        ("divergence", "not finite from step 11"),
        pytest.param(
            "disk",
            "No space left",
            marks=pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full"),
        ),
    ],
)
def test_a_fault_is_named_and_nothing_is_lost(
    heedful, train, outcome, unbroken, kind, message, tmp_path
):
    assert message in heedful.refuses(*train(tmp_path, *fault(11, kind)))
    assert saved_step(tmp_path) == 8
    heedful(*train(tmp_path))
    outcome(tmp_path).assert_identical(outcome(unbroken))


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")  # TensorBoard
def test_a_folder_that_is_moved_during_the_run_goes_on_in_its_new_place(
    heedful, train, outcome, unbroken, tmp_path
):
    assert "was moved or deleted" in heedful.refuses(*train(tmp_path / "run", *fault(11, "move")))
    heedful(*train(tmp_path / "run-moved"))
    outcome(tmp_path / "run-moved").assert_identical(outcome(unbroken))


def test_a_checkpoint_cut_in_half_is_named_and_kept(heedful, train, unbroken, tmp_path):
    checkpoint = shutil.copytree(unbroken, tmp_path / "run") / "checkpoints/last.ckpt"
    half = checkpoint.read_bytes()[: checkpoint.stat().st_size // 2]
    checkpoint.write_bytes(half)
    assert f"{checkpoint} is damaged" in heedful.refuses(*train(tmp_path / "run"))
    assert checkpoint.read_bytes() == half


def test_a_second_run_in_the_folder_is_refused(heedful, train, tmp_path):
    with RunFolder(tmp_path).locked():
        assert "Another run" in heedful.refuses(*train(tmp_path, "overwrite=true"))
