import numpy as np
import pytest
import torch
from torch import nn

from pipeline.networks.attention import AdditiveAttention, MultiplicativeAttention
from pipeline.networks.packed import Packed
from pipeline.networks.recurrent import Recurrent

LENGTHS = [2, 5, 1, 5]


def network(**options):
    torch.manual_seed(0)
    return Recurrent(vocab_size=10, width=6, state_width=4, dropout=0, **options).double()


def additive(attention, query, state):
    return attention.v @ torch.tanh(attention.key.weight @ state + attention.query.weight @ query)


@pytest.mark.parametrize(
    ("attention", "score"),
    [
        (AdditiveAttention(query_width=4, source_width=4), additive),
        (
            MultiplicativeAttention(query_width=4, source_width=4, projected=True),
            lambda attention, query, state: query @ attention.key.weight @ state,
        ),
        (
            MultiplicativeAttention(query_width=4, source_width=4, projected=False),
            lambda attention, query, state: query @ state,
        ),
    ],
    ids=["bahdanau", "general", "dot"],
)
def test_attention_follows_its_formula_and_gives_padding_nothing(attention, score):
    source, queries = torch.randn(sum(LENGTHS), 4), torch.randn(len(LENGTHS), 4)
    contexts, weights = attention(queries, attention.prepare(source, np.array(LENGTHS)))
    for row, states in enumerate(source.split(LENGTHS)):
        expected = torch.stack([score(attention, queries[row], h) for h in states]).softmax(0)
        torch.testing.assert_close(weights[row, : len(states)], expected)
        assert not weights[row, len(states) :].any()
        torch.testing.assert_close(contexts[row], expected @ states)


@pytest.mark.parametrize("bidirectional", [False, True])
@pytest.mark.parametrize("cell", ["gru", "lstm"])
def test_the_encoder_equals_torchs(cell, bidirectional):
    encoder = network(cell=cell, layers=2, bidirectional=bidirectional).encoder
    oracle = getattr(nn, cell.upper())(6, 4, 2, bidirectional=bidirectional).double()
    for ours, theirs in zip(encoder.cells, oracle.all_weights, strict=True):
        parts = ours.input.weight, ours.hidden.weight, ours.input.bias, ours.hidden.bias
        for source, destination in zip(parts, theirs, strict=True):
            destination.data.copy_(source)
    inputs = torch.randn(sum(LENGTHS), 6).double()
    outputs, finals = encoder(inputs, np.array(LENGTHS))
    for x, output, final in zip(inputs.split(LENGTHS), outputs.split(LENGTHS), finals, strict=True):
        expected, last = oracle(x)
        last = last[0] if cell == "lstm" else last
        torch.testing.assert_close(output, expected)
        torch.testing.assert_close(final, last[-1 - bidirectional :].flatten())


def test_the_decoder_is_bahdanaus_with_torchs_cell_carrying_the_state():
    ours, source, target = network(), [1, 5, 6, 7, 2], [1, 8, 9, 3]
    decoder, cell = ours.decoder, nn.GRUCell(6 + 8, 4).double()
    cell.weight_ih.data = torch.cat([decoder.first.input.weight, decoder.context.weight], 1)
    cell.bias_ih = decoder.first.input.bias
    cell.weight_hh, cell.bias_hh = decoder.first.hidden.weight, decoder.first.hidden.bias
    states, final = ours.encoder(ours.embeddings.of_source(torch.tensor(source)), np.array([5]))
    state, expected, alignment = decoder.bridge(final[0]).tanh(), [], []
    for embedded in ours.embeddings.of_target(torch.tensor(target)):
        weights = torch.stack([additive(decoder.attention, state, h) for h in states]).softmax(0)
        context = weights @ states
        state = cell(torch.cat([embedded, context]), state)
        output = decoder.output(torch.cat([state, context, embedded])).tanh()
        expected.append(ours.output_norm(output))
        alignment.append(weights)
    batch = Packed.from_lists([source]), Packed.from_lists([target])
    torch.testing.assert_close(ours(*batch), torch.stack(expected))
    torch.testing.assert_close(ours.alignment(*batch)[0, 0], torch.stack(alignment))
