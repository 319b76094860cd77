"""What must hold for every translator."""

from functools import partial

import pytest
import torch

from heedful.pipeline.networks.registry import Architecture
from heedful.pipeline.ops.filler import LONGEST, SEQUENCES, RoundingFiller, StaticFiller
from heedful.pipeline.ops.flat_batch import FlatBatch
from heedful.pipeline.ops.packed import Packed

TRANSFORMER = {"network": "transformer", "heads": 2, "feed_forward": 12}
TRANSFORMER |= {"encoder_layers": 2, "decoder_layers": 2}
RECURRENT = {"network": "recurrent", "state_width": 6}
VARIANTS = {
    "pre-norm": TRANSFORMER,
    "post-norm, untied": TRANSFORMER | {"pre_norm": False, "tied": False},
    "bahdanau": RECURRENT,
    "conditional lstm": RECURRENT | {"attention": "conditional", "cell": "lstm", "layers": 2},
    "dot": RECURRENT | {"attention": "dot", "source_vocab_size": 12},
    "general lstm": RECURRENT | {"attention": "general", "cell": "lstm", "bidirectional": False},
    "concat, no feeding": RECURRENT | {"attention": "concat", "input_feeding": False, "layers": 2},
}
SOURCES = [[1, 5, 2], [1, *[4, 7, 9] * 8, 2], [1, 2], [1, 6, 6, 8, 2]]
TARGETS = [[1, 3, 4, 5, 6], [1, 9], [1, *[8, 7] * 6], [1]]


@pytest.fixture(params=VARIANTS)
def network(request):
    torch.manual_seed(0)
    return (
        Architecture.of(VARIANTS[request.param] | {"vocab_size": 10, "width": 8})
        .build()
        .double()
        .eval()
    )


def states(network, sources, targets):
    return network(Packed.from_lists(sources), Packed.from_lists(targets))


def test_a_packed_batch_equals_one_pair_at_a_time(network):
    alone = [states(network, [s], [t]) for s, t in zip(SOURCES, TARGETS, strict=True)]
    torch.testing.assert_close(states(network, SOURCES, TARGETS), torch.cat(alone))


def test_the_gradient_equals_finite_differences_and_a_second_pass_repeats_it(network):
    weights = [*network.parameters()]
    outputs = states(network, SOURCES, TARGETS)
    mix = torch.randn_like(outputs)
    gradients, again = (
        torch.autograd.grad(outputs, weights, mix, retain_graph=True, materialize_grads=True)
        for _ in range(2)
    )
    torch.testing.assert_close(gradients, again, atol=0, rtol=0)
    with torch.no_grad():
        for weight, gradient in zip(weights, gradients, strict=True):
            direction, ends = torch.randn_like(weight), []
            for move in 1e-7, -2e-7:
                weight += move * direction
                ends.append((states(network, SOURCES, TARGETS) * mix).sum())
            weight += 1e-7 * direction
            slope = (ends[0] - ends[1]) / 2e-7
            torch.testing.assert_close((gradient * direction).sum(), slope, atol=1e-5, rtol=1e-5)


def test_the_decoder_sees_what_is_to_its_left_and_nothing_to_its_right(network):
    first, second = (states(network, SOURCES[:1], [[1, 3, token, 5, 6]]) for token in (4, 9))
    assert torch.equal(first[:2], second[:2])
    assert (first[2:] - second[2:]).abs().amax(1).min() > 1e-6


@pytest.mark.parametrize("static", [False, True])
def test_stepping_with_reordered_hypotheses_equals_teacher_forcing(network, static):
    state = network.begin_search(Packed.from_lists(SOURCES), beam=2, limit=4, static=static)
    sentences = list(range(4))
    prefixes = [[[1]] for _ in sentences]
    for kept, parents in [
        ([0, 1, 2, 3], [[0, 0]] * 4),
        ([0, 1, 3], [[1, 0], [1, 1], [0, 1]]),
        ([0, 1, 2], [[1, 0], [0, 0], [1, 0]]),
        ([1], [[1, 0]]),
    ]:
        logits, state = network.step(torch.tensor(prefixes)[:, :, -1], state)
        for sentence, hypotheses, found in zip(sentences, prefixes, logits, strict=True):
            last = [states(network, [SOURCES[sentence]], [each])[-1] for each in hypotheses]
            torch.testing.assert_close(found, network.embeddings.logits(torch.stack(last)))
        state = network.reorder(state, torch.tensor(kept), torch.tensor(parents))
        sentences = [sentences[row] for row in kept]
        prefixes = [
            [[*prefixes[row][parent], 3 + row + 2 * k] for k, parent in enumerate(of_row)]
            for row, of_row in zip(kept, parents, strict=True)
        ]


@torch.no_grad()
def test_stepping_in_bf16_stays_close_to_teacher_forcing(network):
    network.float()
    exact = network.embeddings.logits(states(network, SOURCES[1:2], TARGETS[2:3]))
    with torch.autocast("cpu", torch.bfloat16):
        state = network.encode(Packed.from_lists(SOURCES[1:2]))
        for token, expected in zip(TARGETS[2], exact, strict=True):
            logits, state = network.step(torch.tensor([[token]]), state)
            torch.testing.assert_close(logits[0, 0].float(), expected, atol=0.15, rtol=0)


def test_every_weight_gets_a_finite_gradient_in_bf16_and_the_filler_changes_nothing(network):
    network.float()
    exact = states(network, SOURCES, TARGETS)
    with torch.autocast("cpu", torch.bfloat16):
        batch = [RoundingFiller().added(Packed.from_lists(side)) for side in (SOURCES, TARGETS)]
        found = network(*batch)[: len(exact)].float()
    assert [len(side.tokens) for side in batch] == [64, 32]
    torch.testing.assert_close(found, exact, atol=0.15, rtol=0)
    network.embeddings.logits(found).square().sum().backward()
    assert all(weight.grad.isfinite().all() for weight in network.parameters())


def test_a_static_batch_gives_the_same_states_and_gradients_without_its_lengths(network):
    filler = StaticFiller({"source": 48, "target": 32, SEQUENCES: 6, LONGEST: 30})
    source, target = Packed.from_lists(SOURCES), Packed.from_lists(TARGETS)
    arguments = network._forward_arguments(
        filler.added(source, "source"), filler.added(target, "target")
    )
    static = FlatBatch.of(arguments, static=True).unpacked()
    assert static[0].lengths is None
    results = []
    for outputs in network(source, target), network(*static)[: len(target.tokens)]:
        weights = [*network.parameters()]
        gradients = torch.autograd.grad(outputs.sin().sum(), weights, materialize_grads=True)
        results.append([outputs, *gradients])
    torch.testing.assert_close(*results)


def test_a_backward_pass_that_stops_short_leaves_the_next_one_unchanged(network):
    weights, loss = [*network.parameters()], states(network, SOURCES, TARGETS).sin().sum()
    gradients = partial(torch.autograd.grad, loss, retain_graph=True, materialize_grads=True)
    expected = gradients(weights)
    for weight in network.decoder.parameters():
        gradients(weight)
    torch.testing.assert_close(gradients(weights), expected, atol=0, rtol=0)


@pytest.mark.parametrize("target", [[1], [1, 3, 4]])
def test_a_loss_on_the_alignment_has_the_gradient_of_finite_differences(network, target):
    pair = Packed.from_lists(SOURCES[3:]), Packed.from_lists([target])
    table = network.embeddings.source_weight
    assert torch.autograd.gradcheck(lambda _: network.alignment(*pair), table, fast_mode=True)
