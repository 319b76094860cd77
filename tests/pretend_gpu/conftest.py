import json
import os
import socket
import subprocess
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def run_on(forked_python):
    """What the commands did on the first of `ranks` cards, each of which has a SLURM task."""

    def results(capability, commands, ranks=1):
        program = Path(__file__).with_name("on_pretend_gpu.py")
        commands = {name: list(map(str, command)) for name, command in commands.items()}
        with socket.socket() as unused:
            unused.bind(("127.0.0.1", 0))
            port = unused.getsockname()[1]
        job = {"JOB_ID": 1, "STEP_ID": 0, "NODEID": 0, "STEP_NUM_NODES": 1, "GPUS_PER_TASK": 1}
        job |= {"STEP_TASKS_PER_NODE": ranks, "STEP_NODELIST": "127.0.0.1"}
        processes = []
        for rank in range(ranks):
            slurm = {f"SLURM_{key}": str(value) for key, value in (job | {"LOCALID": rank}).items()}
            processes.append(
                subprocess.Popen(
                    [forked_python, program, capability, json.dumps(commands)],
                    env=os.environ | (slurm | {"MASTER_PORT": str(port)} if ranks > 1 else {}),
                    stdout=subprocess.DEVNULL if rank else subprocess.PIPE,
                    text=True,
                )
            )
        outputs = [each.communicate(timeout=900)[0] for each in processes]
        assert [each.returncode for each in processes] == [0] * ranks
        return json.loads(outputs[0])

    return results
