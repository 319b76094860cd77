"""From checkpoint= to a model that is ready to use."""

import torch

from heedful.pipeline.interchange.folder import load_model
from heedful.pipeline.interchange.model import Model
from heedful.pipeline.training.hardware import default_device, tune_process
from heedful.preprocessing.errors import InputError


def load_for_use(checkpoint: str, device: str) -> Model:
    tune_process()
    model = load_model(checkpoint)
    try:
        model.network.to(default_device() if device == "auto" else torch.device(device))
    except (RuntimeError, AssertionError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"device={device} is not usable: {cause}") from error
    return model
