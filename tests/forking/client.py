"""python client.py FOLDER ARGUMENTS: act as `python ARGUMENTS`, in a fork of a server.py."""

import json
import os
import signal
import socket
import sys

folder, *arguments = sys.argv[1:]
arguments = arguments[arguments[0] == "-u" :]  # torchrun's
if arguments[0] != "-m" and not os.path.exists(arguments[0]):  # noqa: PTH110
    os.execv(sys.executable, [sys.executable, *arguments])

# Two servers hash strings differently, so ranks that rely on the order of a set still disagree.
rank = int(os.environ.get("RANK") or os.environ.get("LOCAL_RANK") or 0)
server = socket.socket(socket.AF_UNIX)
server.connect(f"{folder}/{rank % 2}")
request = {"arguments": arguments, "folder": os.getcwd(), "environment": dict(os.environ)}  # noqa: PTH109
body = json.dumps(request | {"python": f"{folder}/python"}).encode()
socket.send_fds(server, [b"%8d" % len(body)], [0, 1, 2])
server.sendall(body)
passed_on = signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2
for each in passed_on:
    signal.signal(each, lambda number, _: server.send(bytes([number])))
if (status := int(server.recv(8))) < 0:
    if -status in passed_on:
        signal.signal(-status, signal.SIG_DFL)
    signal.raise_signal(-status)
sys.exit(status)
