import math

import pytest
import torch
from torch import nn

from heedful.pipeline.networks.transformer import Transformer, TransformerConfig
from heedful.pipeline.ops.packed import Packed

WIDTH, HEADS, INNER = 16, 4, 24
SOURCES, TARGETS = [[1, 5, 6, 7, 8, 9, 2], [1, 2], [1, 4, 2]], [[1, 3], [1, 9, 8, 7, 6], [1]]


def copy_attention(ours, theirs):
    parts = ours.query, ours.key, ours.value
    theirs.in_proj_weight.data = torch.cat([part.weight for part in parts])
    theirs.in_proj_bias.data = torch.cat([part.bias for part in parts])
    theirs.out_proj.load_state_dict(ours.output.state_dict())


def torch_layer(block, kind, pre_norm):
    layer = kind(WIDTH, HEADS, INNER, dropout=0, norm_first=pre_norm).double()
    copy_attention(block.attention, layer.self_attn)
    residuals = [block.around_attention, block.around_feed_forward]
    if kind is nn.TransformerDecoderLayer:
        copy_attention(block.cross_attention, layer.multihead_attn)
        residuals.insert(1, block.around_cross)
    for number, residual in enumerate(residuals, 1):
        setattr(layer, f"norm{number}", residual.norm)
    layer.linear1, layer.linear2 = block.feed_forward.expand, block.feed_forward.contract
    return layer


def embedded(network, tokens):
    """Sections 3.4 and 3.5 of the paper."""
    waves = [
        [(math.cos if i % 2 else math.sin)(p / 1e4 ** (i // 2 * 2 / WIDTH)) for i in range(WIDTH)]
        for p in range(len(tokens))
    ]
    table = network.embeddings.target.weight
    return table[tokens] * math.sqrt(WIDTH) + torch.tensor(waves, dtype=torch.float64)


@pytest.mark.parametrize("pre_norm", [False, True])
def test_a_packed_batch_equals_torchs_layers_with_the_same_weights(pre_norm):
    torch.manual_seed(0)
    config = TransformerConfig(
        vocab_size=10,
        width=WIDTH,
        heads=HEADS,
        feed_forward=INNER,
        encoder_layers=2,
        decoder_layers=2,
        pre_norm=pre_norm,
        dropout=0,
    )
    network = Transformer(config).double()
    for weight in network.parameters():
        nn.init.normal_(weight, std=0.4)
    expected = []
    for source, target in zip(SOURCES, TARGETS, strict=True):
        memory, x = embedded(network, source), embedded(network, target)
        for block in network.encoder:
            memory = torch_layer(block, nn.TransformerEncoderLayer, pre_norm)(memory)
        memory = network.encoder_norm(memory)
        future = nn.Transformer.generate_square_subsequent_mask(len(x), dtype=x.dtype)
        for block in network.decoder:
            x = torch_layer(block, nn.TransformerDecoderLayer, pre_norm)(x, memory, future)
        expected.append(network.decoder_norm(x))
    found = network(Packed.from_lists(SOURCES), Packed.from_lists(TARGETS))
    torch.testing.assert_close(found, torch.cat(expected))
