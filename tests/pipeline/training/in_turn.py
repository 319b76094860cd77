"""Run several heedful commands on the ranks of one torchrun job: starting them is what is slow."""

import json
import os
import sys

import torch.distributed as dist

from heedful.pipeline.commands.main import main

statuses = []
for command in json.loads(sys.argv[1]):
    statuses.append(main(command))
    dist.barrier()
sys.stdout.flush()
os.write(1, f"statuses {statuses}\n".encode())
