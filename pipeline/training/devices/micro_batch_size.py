"""How many tokens a GPU has room for in one forward pass."""

import torch

from heedful.pipeline.model import Model

BYTES_FOR_A_PARAMETER = 24  # itself, its gradient, the optimizer's state, its average, and casts
RESERVED_BYTES = 2**31  # for the loss's chunk of logits, and the allocator's slack
FEWEST_TOKENS = 512


def tokens_that_fit(model: Model, device: torch.device, expansion: float, recorded: bool) -> int:
    """A cautious estimate."""
    unused = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    free = torch.cuda.mem_get_info(device)[0] + unused
    parameters = sum(weight.numel() for weight in model.network.parameters())
    free -= RESERVED_BYTES + BYTES_FOR_A_PARAMETER * parameters
    config = model.architecture.config
    if recorded:  # graphs keep their activations, beside which an eager pass must fit
        expansion *= 2 * config.static_expansion
    return max(FEWEST_TOKENS, int(free / config.activation_bytes / expansion))
