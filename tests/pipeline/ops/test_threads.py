import os
import subprocess
import sys

import pytest
import torch

from heedful.pipeline.ops import threads

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@pytest.fixture
def machine(monkeypatch):
    """Eight cores, on which torch would use six threads. `take` lets a second pass."""
    state = {"threads": 6, "usage": threads.Usage(0, 0)}
    monkeypatch.delenv("OMP_NUM_THREADS")
    monkeypatch.delenv("MKL_NUM_THREADS", raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)))
    monkeypatch.setattr(torch, "get_num_threads", lambda: state["threads"])
    monkeypatch.setattr(torch, "set_num_threads", lambda count: state.update(threads=count))
    monkeypatch.setattr(threads.Usage, "now", lambda: state["usage"])

    def take(cores):
        state["usage"] = threads.Usage(state["usage"].at + 1, state["usage"].by_others + cores)
        threads.fit_threads()
        return state["threads"]

    return take


def test_threads_follow_the_free_cores_and_are_put_back(machine):
    with threads.sharing_cores():
        assert [machine(cores) for cores in (0, 2.2, 2.5, 8, 0.1, 5)] == [6, 6, 5, 1, 6, 3]
    assert machine(5) == 6


def test_a_number_that_the_user_chose_stays(machine, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "6")
    with threads.sharing_cores():
        assert machine(7) == 6


def test_another_programs_work_is_counted():
    before = threads.Usage.now()
    subprocess.run([sys.executable, "-c", "import time\nwhile time.process_time() < 0.5: 9**999"])
    assert threads.Usage.now().by_others - before.by_others > 0.2
