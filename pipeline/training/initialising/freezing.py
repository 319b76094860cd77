"""freeze=N: the embeddings and an encoder's first N layers get no gradient."""

from torch import nn

from heedful.pipeline.networks.network import Network
from heedful.preprocessing.errors import InputError


def freeze(network: Network, count: int) -> None:
    """Autograd then ends its backward pass at the lowest layer that learns."""
    embeddings, layers = network.freezable_parts()
    if count > len(layers):
        found = f"this encoder has {len(layers)}"
        if not layers:
            found = f"those of {type(network).__name__} are not known"
        raise InputError(
            f"freeze={count} counts the encoder's layers, and {found}. Give a number from 0, which "
            f"fixes the embeddings alone, to {len(layers)}."
        )
    for weight in [*embeddings, *nn.ModuleList(layers[:count]).parameters()]:
        weight.requires_grad_(False)
