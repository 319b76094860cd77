"""freeze=N: the embeddings and an encoder's first N layers get no gradient."""

from torch import nn

from heedful.pipeline.networks.heads.base import Head
from heedful.pipeline.networks.recurrent import Recurrent
from heedful.pipeline.networks.seq2seq import Seq2Seq
from heedful.pipeline.networks.transformer import Transformer
from heedful.preprocessing.errors import InputError


def freeze(network: nn.Module, count: int) -> None:
    """Autograd then ends its backward pass at the lowest layer that learns."""
    embeddings, layers = _embeddings_and_layers(network)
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


def _embeddings_and_layers(network: nn.Module) -> tuple[list[nn.Parameter], list[nn.Module]]:
    if isinstance(network, Head):
        named, later = network.bert.named_parameters(), ("blocks.", "final_norm.")
        return [each for name, each in named if not name.startswith(later)], [*network.bert.blocks]
    assert isinstance(network, Seq2Seq)
    # The output layer is fixed only as far as it is tied.
    named = network.embeddings.named_parameters()
    embeddings = [each for name, each in named if not name.startswith("output")]
    if isinstance(network, Recurrent):
        cells, count = network.encoder.cells, network.encoder.directions
        return embeddings, [cells[first : first + count] for first in range(0, len(cells), count)]
    return embeddings, [*network.encoder] if isinstance(network, Transformer) else []
