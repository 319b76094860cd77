"""A checkpoint of any release, in today's form."""

from typing import Any

from heedful.pipeline.networks.registry import Architecture
from heedful.pipeline.schema import as_dict, checked
from heedful.pipeline.training.settings import Settings


def upgraded(checkpoint: dict[str, Any]) -> dict[str, Any]:
    later: dict[str, Any] = {"mix": {}, "steps_a_minute": None, "inherited": {}, "left_out": ()}
    run = checkpoint["run"] = later | checkpoint["run"]
    # A setting that was added since has its class's default.
    resolved = run["resolved"] = as_dict(checked(Settings, run["resolved"]))
    resolved["model"] = Architecture.stored(resolved["model"]).as_dict()
    resolved["shuffle"] = resolved["shuffle"] or "records"
    if "iterations" not in run["given"]["optimizer"]:  # Muon's preset had a number, and has null
        run["given"]["optimizer"]["momentum"] = None

    groups = checkpoint["optimizer_states"][0]["param_groups"]
    if "betas" in groups[0]:
        for group in groups:
            group["fused"] = True  # which has its counts of steps loaded to the device
    checkpoint["callbacks"]["Selection"].setdefault("step_zero_competes", True)
    # The unused next-sentence head, which is last, was averaged too.
    averages = checkpoint["callbacks"]["Averaging"]["averages"]
    del averages[sum(len(group["params"]) for group in groups) :]
    return checkpoint
