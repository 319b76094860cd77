"""Any number of ranks and micro-batches gives the result of one process."""

import subprocess

import pytest

PLAIN = "optimizer=sgd model.dropout=0 trainer.max_steps=20 validate_every=10 log_every=5"
SHORT, NEAR = f"{PLAIN} trainer.max_steps=8 validate_every=4 log_every=2", 1e-5
TASKS = ["transformer", "gru", "bert", "classification", "regression", "squad", "tagging"]
LAYOUTS = {
    "accumulated": (1, "micro_batch_tokens=40"),
    "2 ranks": (2, ""),
    "3 ranks, accumulated": (3, "micro_batch_tokens=25"),
    "sharded": (2, "trainer=fsdp micro_batch_tokens=30 trainer.activation_checkpointing=true"),
}


@pytest.fixture(scope="module")
def train(heedful, pair_data, instance_data, task_data, tuned):
    def command(task, out, settings):
        own = {"transformer": pair_data, "gru": pair_data, "bert": instance_data}
        data = own.get(task) or task_data(task)
        small = heedful.small(task if task in own else "bert")
        if task == "regression":  # a new network predicts one value, whose correlation is rounding
            small += [f"init={tuned('classification')}", "optimizer.lr=0.01"]
        return [
            "train",
            f"data={data}",
            f"out={out}",
            *small,
            "batch_tokens=120",
            *settings.split(),
        ]

    return command


def test_every_task_ends_with_the_same_weights(heedful, train, torchrun, outcome, tmp_path):
    # Tagging then meets a second epoch, and BERT moves far enough from its start.
    lengths = dict.fromkeys(TASKS, SHORT) | {"tagging": PLAIN, "bert": PLAIN}
    for task, length in lengths.items():
        heedful(*train(task, tmp_path / task, length))
    for ranks in 1, 2, 3:
        commands = [
            train(task, tmp_path / layout / task, f"{length} trainer.devices={ranks} {settings}")
            for layout, (count, settings) in LAYOUTS.items()
            for task, length in lengths.items()
            if count == ranks
        ]
        if ranks == 1:
            statuses = [heedful.attempt(*command).status for command in commands]
        else:
            statuses = torchrun.in_turn(ranks, commands)
        assert set(statuses) == {0}
    for task in TASKS:
        alone = outcome(tmp_path / task)
        assert (
            max((alone.weights[f"network.{k}"] - v).abs().max() for k, v in alone.model.items())
            > 1e-3
        )
        for layout in LAYOUTS:
            outcome(tmp_path / layout / task).assert_close(alone, NEAR)


def test_ranks_that_share_muons_work_get_the_result_of_one(
    heedful, train, torchrun, outcome, tmp_path, muon_in_fp32
):
    muon = "model.dropout=0 optimizer.eps=1e-4 trainer.max_steps=8"
    heedful(*train("bert", tmp_path / "one", muon))
    muon += " trainer.devices=3 +callbacks.x._target_=mishaps.MuonInFp32"
    # Of one shape there are fewer matrices than ranks, and of another more.
    assert torchrun.in_turn(3, [train("bert", tmp_path / "three", muon)]) == [0]
    outcome(tmp_path / "three").assert_close(outcome(tmp_path / "one"))


def test_gradients_are_reduced_once_a_step_and_fsdp_halves_the_state(train, torchrun, tmp_path):
    layouts = [(name, tokens) for name in ("ddp", "fsdp") for tokens in (60, 30)]
    commands = [
        train(
            "bert",
            tmp_path / f"{name}{tokens}",
            f"trainer={name} micro_batch_tokens={tokens} trainer.devices=2 trainer.max_steps=3 "
            f"+callbacks.x._target_=mishaps.Traffic "
            f"+callbacks.x.path={tmp_path}/{name}{tokens}.txt",
        )
        for name, tokens in layouts
    ]
    assert torchrun.in_turn(2, commands) == [0] * 4
    found = [(tmp_path / f"{name}{tokens}.txt").read_text().split() for name, tokens in layouts]
    reductions, shares = ([float(value) for value in each] for each in zip(*found, strict=True))
    assert reductions == [3] * 4
    assert shares == pytest.approx([1, 1, 0.5, 0.5], abs=0.01)


def test_ranks_agree_on_a_plan_compile_once_and_wait_only_to_log(
    heedful, train, torchrun, outcome, tmp_path
):
    heedful(*train("bert", tmp_path / "alone", PLAIN))
    x = "+callbacks.x."
    layouts = {
        "unequal": f"{x}_target_=mishaps.UnequalMemory",
        "waits": f"micro_batch_tokens=30 {x}_target_=mishaps.Waits {x}path={tmp_path}/waits.txt",
        "ddp": f"compile=true {x}_target_=mishaps.CompiledGraphs {x}expected=2",
        "fsdp": f"compile=true trainer=fsdp {x}_target_=mishaps.CompiledGraphs {x}expected=2",
        "half": "compile=true trainer=fsdp trainer.precision=bf16-mixed "
        f"{x}_target_=mishaps.CompiledGraphs",
    }
    commands = [
        train("bert", tmp_path / name, f"{PLAIN} trainer.devices=2 {settings}")
        for name, settings in layouts.items()
    ]
    assert torchrun.in_turn(2, commands) == [0] * len(layouts)
    alone = outcome(tmp_path / "alone")
    for name in layouts.keys() - {"half"}:
        outcome(tmp_path / name).assert_close(alone)
    assert (tmp_path / "waits.txt").read_text() == "5 10 15 20"
    half, full = (
        [row["train_loss"] for row in each.rows] for each in (outcome(tmp_path / "half"), alone)
    )
    assert half == pytest.approx(full, rel=0.01)


def test_two_nodes_share_one_run(heedful, train, torchrun, outcome, tmp_path):
    heedful(*train("gru", tmp_path / "alone", SHORT))
    launcher = torchrun.command(1, "--nnodes=2")
    command = train("gru", tmp_path / "nodes", f"{SHORT} trainer.num_nodes=2")
    nodes = [
        subprocess.Popen([*launcher, f"--node-rank={node}", "-m", "heedful", *command])
        for node in (0, 1)
    ]
    assert [node.wait(200) for node in nodes] == [0, 0]
    outcome(tmp_path / "nodes").assert_close(outcome(tmp_path / "alone"), NEAR)


def test_a_sweep_starts_its_own_ranks_from_relative_paths(
    heedful, outcome, texts, forked_python, tmp_path
):
    files = f"source={texts}/train.en", f"target={texts}/train.de"
    heedful("prepare", "task=translation", *files, "valid_size=1", f"out={tmp_path}/données (v2)")
    command = ["train", "data=données (v2)", *heedful.small("gru"), "trainer.max_steps=3"]
    settings = [
        "out=a,b=1",
        "optimizer=sgd",
        "model.dropout=0",
        "trainer.devices=1,2",
        "--multirun",
    ]
    program = forked_python, "-m", "heedful"
    subprocess.run([*program, *command, *settings], cwd=tmp_path, check=True, timeout=200)
    one, two = (outcome(tmp_path / f"a,b=1/trainer.devices={n}") for n in (1, 2))
    two.assert_close(one)
