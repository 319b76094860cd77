"""python server.py FD: import Lightning and heedful once, and fork for each client.py that calls.

A fork takes the client's arguments, streams, folder and environment.
The server ends with its standard input.
"""

import gc
import json
import os
import runpy
import select
import signal
import socket
import sys
import threading
from contextlib import suppress
from importlib import import_module
from importlib.machinery import PathFinder
from pathlib import Path

from heedful.pipeline.commands.main import importing_quickly

SLOW = [
    "heedful.pipeline.commands.evaluate",
    "heedful.pipeline.commands.predict",
    "heedful.pipeline.commands.prepare",
    "heedful.pipeline.commands.train",
    "heedful.pipeline.commands.translate",
    "heedful.pipeline.tasks.pretraining",
    "heedful.pipeline.tasks.translation",
    "heedful.pipeline.training.run",
    "matplotlib.backends.backend_agg",
    "torch.distributed.run",
    "torch.utils.tensorboard",
]


def serve(listener):
    """Returns in each fork, with its request."""
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        client, _ = listener.accept()
        if not os.fork():
            listener.close()
            return start(client)
        client.close()
    with suppress(ChildProcessError):  # so that `time pytest` counts them
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    os._exit(0)


def start(client):
    """One more fork does the work, and this one stands between it and the client."""
    size, streams, *_ = socket.recv_fds(client, 8, 3)
    request = json.loads(client.recv(int(size), socket.MSG_WAITALL))
    if not (worker := os.fork()):
        client.close()
        os.setsid()
        for number, stream in enumerate(streams):
            os.dup2(stream, number)
            os.close(stream)
        return request

    def pass_on_signals():
        with suppress(OSError):
            while number := client.recv(1):
                os.kill(worker, number[0])
        with suppress(ProcessLookupError):
            os.killpg(worker, signal.SIGKILL)  # the client was killed

    threading.Thread(target=pass_on_signals, daemon=True).start()
    with suppress(OSError):
        client.sendall(b"%d" % os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1]))
    os._exit(0)


def become(arguments, folder, environment, python):
    """Undo what a new interpreter would not share with the server, and run the program."""
    import numpy
    import torch
    from lightning_fabric.utilities import rank_zero

    for stream in sys.stdin, sys.stdout, sys.stderr:  # each remembers whether its file can seek
        name, mode = stream.name.strip("<>"), stream.mode
        own = open(stream.fileno(), mode, errors=stream.errors, closefd=False)  # noqa: SIM115
        own.reconfigure(line_buffering=name == "stderr" or "PYTHONUNBUFFERED" in environment)
        setattr(sys, name, own)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    torch.seed()
    numpy.random.seed()
    rank_zero.rank_zero_only.rank = rank_zero._get_rank() or 0
    sys.executable = python  # so that ranks and the runs of a sweep are forks too
    sys.path[:1] = filter(None, environment.get("PYTHONPATH", "").split(os.pathsep))
    is_module = arguments[0] == "-m"
    sys.path.insert(0, folder if is_module else str(Path(arguments[0]).resolve().parent))
    found = PathFinder.find_spec("heedful")
    if found and found.origin != sys.modules["heedful"].__file__:  # a copy comes first
        for name in [name for name in sys.modules if name.partition(".")[0] == "heedful"]:
            del sys.modules[name]
    sys.argv = arguments[1:] if is_module else arguments
    if is_module:
        runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(arguments[0], run_name="__main__")


with importing_quickly():
    import_module("drawing_once")
    for name in SLOW:
        import_module(name)
gc.freeze()
become(**serve(socket.socket(fileno=int(sys.argv[1]))))
