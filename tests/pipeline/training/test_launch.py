"""A launch trains as one job on all that it was given, or says how to."""

import pytest

from heedful.pipeline.training.devices.launch import plan_launch
from heedful.preprocessing.errors import InputError

JOB = {"SLURM_JOB_ID": "7", "SLURM_JOB_NUM_NODES": "1"}


def srun(tasks_per_node, nodes=1, **others):
    return JOB | {
        "SLURM_STEP_ID": "0",
        "SLURM_STEP_NUM_NODES": str(nodes),
        "SLURM_STEP_TASKS_PER_NODE": str(tasks_per_node),
        "SLURM_STEP_NODELIST": "node[1-4]",
        "SLURM_NODEID": str(nodes - 1),
        "SLURM_LOCALID": "0",
        **others,
    }


@pytest.mark.parametrize(
    ("environment", "gpus", "ranks", "started_by_us"),
    [
        (JOB, 8, (1, 8), True),  # a batch script with no srun
        (JOB | {"SLURM_NTASKS": "3"}, 0, (1, 3), True),
        (srun(1), 8, (1, 8), True),  # --gpus=8
        (srun(1, SLURM_PTY_PORT="1"), 8, (1, 8), True),  # --pty bash
        (srun("1(x4)", 4), 8, (4, 8), True),  # --nodes=4 --gpus-per-node=8
        (srun("8(x4)", 4), 8, (4, 8), False),  # and --ntasks-per-node=8
        (srun("8(x2)", 2, SLURM_GPUS_PER_TASK="1"), 1, (2, 8), False),
        (srun(3), 0, (1, 3), False),
    ],
)
def test_nodes_and_devices_come_from_the_allocation(environment, gpus, ranks, started_by_us):
    launch = plan_launch("auto", 1, gpus, None, environment)
    assert (launch.nodes, launch.devices) == ranks
    assert (launch.slurm.local_rank is None) == started_by_us
    assert launch.slurm.own_gpu == (gpus == 1)
    assert launch.slurm.node_rank == launch.nodes - 1


@pytest.mark.parametrize(
    ("environment", "gpus", "devices", "nodes", "advice"),
    [
        (JOB | {"SLURM_JOB_NUM_NODES": "2"}, 8, "auto", 1, "`srun --ntasks-per-node="),
        (srun("8,4", 2), 8, "auto", 1, "unequal numbers of tasks"),
        (srun(2), 8, "auto", 1, "--ntasks-per-node=N --gpus-per-node=N"),
        (srun(8), 2, "auto", 1, "--ntasks-per-node=N --gpus-per-node=N"),
        (srun(4, SLURM_GPUS_ON_NODE="1"), 1, "auto", 1, "--ntasks-per-node=N --gpus-per-node=N"),
        (srun(8), 8, 4, 1, "leave trainer.devices out"),
        (srun("8(x2)", 2), 8, 8, 4, "--nodes=4"),
    ],
)
def test_a_layout_that_would_waste_devices_gets_the_right_flags(
    environment, gpus, devices, nodes, advice
):
    with pytest.raises(InputError, match=advice):
        plan_launch(devices, nodes, gpus, None, environment)


def test_torchrun_gives_the_nodes_and_devices():
    environment = {"TORCHELASTIC_RUN_ID": "a", "LOCAL_WORLD_SIZE": "4", "WORLD_SIZE": "12"}
    launch = plan_launch("auto", 1, 8, 1, JOB | environment)
    assert (launch.nodes, launch.devices, launch.slurm) == (3, 4, None)


def test_a_small_default_batch_takes_few_gpus_and_says_so(caplog):
    assert plan_launch("auto", 1, 8, 1, {}).devices == 1
    assert "Using 1 of 8 GPUs" in caplog.text and "batch_tokens=32768" in caplog.text
    assert plan_launch(8, 1, 8, 1, {}).devices == plan_launch("auto", 1, 8, 9, {}).devices == 8
