from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

from heedful.pipeline.networks.recurrent import AdditiveAttention, RecurrentConfig
from heedful.pipeline.networks.recurrent_variants import (
    MultiplicativeAttention,
    recurrent_translator,
)
from heedful.pipeline.ops.memory import PairIndex
from heedful.pipeline.ops.packed import Packed
from heedful.pipeline.ops.rnn import TimeMajor

LENGTHS = [2, 6, 1, 6, 3]
QUERY = 4


def network(**options):
    torch.manual_seed(0)
    config = RecurrentConfig(vocab_size=10, width=6, state_width=QUERY, dropout=0, **options)
    return recurrent_translator(config).double()


def additive(attention, query, state):
    return attention.v @ torch.tanh(attention.key.weight @ state + attention.query.weight @ query)


def general(attention, query, state):
    return query @ attention.key.weight @ state


def dot(attention, query, state):
    return sum(query @ direction for direction in state.split(QUERY))


SCORES = {"general": general, "dot": dot}


@pytest.mark.parametrize(
    ("attention", "score"),
    [
        (AdditiveAttention(query_width=QUERY, source_width=8), additive),
        (MultiplicativeAttention(query_width=QUERY, source_width=8, projected=True), general),
        (MultiplicativeAttention(query_width=QUERY, source_width=8, projected=False), dot),
    ],
    ids=["bahdanau", "general", "dot"],
)
def test_attention_follows_its_formula_and_gives_padding_nothing(attention, score):
    source, queries = torch.randn(sum(LENGTHS), 8), torch.randn(len(LENGTHS), QUERY)
    contexts, weights = attention(
        queries, attention.prepare(source, PairIndex.of(np.array(LENGTHS), None))
    )
    for row, states in enumerate(source.split(LENGTHS)):
        expected = torch.stack([score(attention, queries[row], h) for h in states]).softmax(0)
        torch.testing.assert_close(weights[row, : len(states)], expected)
        assert not weights[row, len(states) :].any()
        torch.testing.assert_close(contexts[row], expected @ states)


@pytest.mark.parametrize("layout", [TimeMajor.of, partial(TimeMajor.rectangular, step_count=8)])
@pytest.mark.parametrize("bidirectional", [False, True])
@pytest.mark.parametrize("cell", ["gru", "lstm"])
def test_the_encoder_equals_torchs(cell, bidirectional, layout):
    encoder = network(cell=cell, layers=2, bidirectional=bidirectional).encoder
    oracle = getattr(nn, cell.upper())(6, 4, 2, bidirectional=bidirectional).double()
    for ours, theirs in zip(encoder.cells, oracle.all_weights, strict=True):
        parts = ours.input.weight, ours.hidden.weight, ours.input.bias, ours.hidden.bias
        for source, destination in zip(parts, theirs, strict=True):
            destination.data.copy_(source)
    inputs = torch.randn(sum(LENGTHS), 6).double()
    outputs, finals = encoder(inputs, layout(np.array(LENGTHS)))
    for x, output, final in zip(inputs.split(LENGTHS), outputs.split(LENGTHS), finals, strict=True):
        expected, last = oracle(x)
        last = last[0] if cell == "lstm" else last
        torch.testing.assert_close(output, expected)
        torch.testing.assert_close(final, last[-1 - bidirectional :].flatten())


class TorchCell:
    """torch's cell with the weights of ours. A further input has its own block of the matrix."""

    def __init__(self, ours, further=None):
        weight = torch.cat([ours.input.weight, *([further.weight] if further else [])], 1)
        self.lstm = len(weight) == 4 * QUERY
        self.cell = (nn.LSTMCell if self.lstm else nn.GRUCell)(weight.size(1), QUERY).double()
        self.cell.weight_ih.data, self.cell.bias_ih = weight, ours.input.bias
        self.cell.weight_hh, self.cell.bias_hh = ours.hidden.weight, ours.hidden.bias

    def __call__(self, inputs, state):
        """A state is h, and in an LSTM then c."""
        if self.lstm:
            return torch.cat(self.cell(torch.cat(inputs), state.chunk(2)))
        return self.cell(torch.cat(inputs), state)


def decoded_as_in_the_papers(ours, source, target, attention, input_feeding):
    """One sentence, a token at a time: its output states and its attention weights."""
    decoder, score = ours.decoder, SCORES.get(attention, additive)
    embedded_source = ours.embeddings.of_source(torch.tensor(source))
    annotations, final = ours.encoder(embedded_source, TimeMajor.of(np.array([len(source)])))
    states = list(decoder.bridge(final[0]).tanh().chunk(1 + len(decoder.upper)))
    attentional, outputs, alignment = torch.zeros(6).double(), [], []

    def context_for(state):
        scores = [score(decoder.attention, state[:QUERY], h) for h in annotations]
        alignment.append(torch.stack(scores).softmax(0))
        return alignment[-1] @ annotations

    for word in ours.embeddings.of_target(torch.tensor(target)):
        if attention == "bahdanau":
            context = context_for(states[-1])
            states[0] = TorchCell(decoder.first, decoder.context)([word, context], states[0])
        elif attention == "conditional":
            halfway = TorchCell(decoder.first)([word], states[0])
            context = context_for(halfway)
            states[0] = TorchCell(decoder.context)([context], halfway)
        elif input_feeding:
            states[0] = TorchCell(decoder.first, decoder.feed)([word, attentional], states[0])
        else:
            states[0] = TorchCell(decoder.first)([word], states[0])
        for layer, cell in enumerate(decoder.upper, 1):
            states[layer] = TorchCell(cell)([states[layer - 1][:QUERY]], states[layer])
        top = states[-1][:QUERY]
        if attention in ("bahdanau", "conditional"):
            attentional = decoder.output(torch.cat([top, context, word])).tanh()
        else:
            attentional = decoder.output(torch.cat([top, context_for(top)])).tanh()
        outputs.append(ours.output_norm(attentional))
    return torch.stack(outputs), torch.stack(alignment)


@pytest.mark.parametrize(("cell", "layers"), [("gru", 1), ("gru", 2), ("lstm", 2)])
@pytest.mark.parametrize(
    ("attention", "input_feeding"),
    [
        *((name, True) for name in ("bahdanau", "conditional", "dot", "general", "concat")),
        ("general", False),
    ],
)
def test_a_decoder_is_its_papers_with_torchs_cells_carrying_the_state(
    attention, input_feeding, cell, layers
):
    ours = network(attention=attention, input_feeding=input_feeding, cell=cell, layers=layers)
    sources, targets = [[1, 5, 6, 7, 2], [1, 4, 2]], [[1, 8, 9], [1, 3, 9, 8, 4, 4, 7]]
    expected = [
        decoded_as_in_the_papers(ours, *pair, attention, input_feeding)
        for pair in zip(sources, targets, strict=True)
    ]
    found = ours(Packed.from_lists(sources), Packed.from_lists(targets))
    torch.testing.assert_close(found, torch.cat([outputs for outputs, _ in expected]))
    first = Packed.from_lists(sources[:1]), Packed.from_lists(targets[:1])
    torch.testing.assert_close(ours.alignment(*first)[0, 0], expected[0][1])
