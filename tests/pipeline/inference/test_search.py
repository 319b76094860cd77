import math
from itertools import product

import pytest
import torch
from scipy.stats import chisquare

from heedful.pipeline.inference.search.beam import beam_search
from heedful.pipeline.inference.search.sampling import sample
from heedful.pipeline.networks.registry import Architecture
from heedful.pipeline.ops.packed import Packed

START, END, WORDS = 0, 1, (2, 3, 4)
ARCHITECTURES = [
    {"network": "recurrent", "state_width": 6},
    {"network": "transformer", "heads": 2, "feed_forward": 8}
    | {"encoder_layers": 1, "decoder_layers": 1},
]


@pytest.fixture(params=ARCHITECTURES, ids=lambda each: each["network"])
def network(request):
    torch.manual_seed(1)
    network = Architecture.of(request.param | {"vocab_size": 5, "width": 8}).build().double().eval()
    for weight in network.parameters():
        torch.nn.init.normal_(weight, std=0.7)
    return network


def search(network, sources, limits, **options):
    source = Packed.from_lists(sources)
    return beam_search(network, source, limits=limits, start=START, end=END, banned=[0], **options)


@torch.no_grad()
def log_probs(network, source, prefix):
    states = network(Packed.from_lists([source]), Packed.from_lists([[START, *prefix]]))
    return network.embeddings.logits(states).log_softmax(-1)


class Chain:
    """A model whose next token depends on the last one alone."""

    def __init__(self, probabilities):
        self.table = torch.tensor(probabilities).log()

    def begin_search(self, source, beam, limit):
        return None

    def step(self, tokens, state):
        return self.table[tokens], state

    def reorder(self, state, sentences, parents):
        return state


@pytest.mark.parametrize("penalty", [0.0, 1.0, 2.0])
def test_a_beam_wider_than_the_vocabulary_equals_exhaustive_search(network, penalty):
    sources, limits = [[2, 3, 4], [4], [3, 3, 2, 4, 2]], [4, 5, 3]
    found = search(network, sources, limits, beam=400, n_best=6, length_penalty=penalty)
    for source, limit, hypotheses in zip(sources, limits, found, strict=True):
        scores = {}
        for length in range(1, limit):
            for words in product(WORDS, repeat=length):
                total = log_probs(network, source, words)[range(length + 1), [*words, END]].sum()
                scores[words] = total.item() / (length + 1) ** penalty
        best = sorted(scores, key=scores.get, reverse=True)[:6]
        assert [tuple(each.tokens) for each in hypotheses] == best
        assert [each.score for each in hypotheses] == pytest.approx([scores[key] for key in best])


def test_beam_one_without_a_penalty_is_greedy(network):
    network.embeddings.output_bias.data[END] += 1
    sources = [list(source) for source in product(WORDS, repeat=2)]
    found = search(network, sources, [9] * 9, beam=1, length_penalty=0)
    for source, (best,) in zip(sources, found, strict=True):
        words = []
        while len(words) < 9 and END not in words:
            scores = log_probs(network, source, words)[-1]
            words.append(max([*WORDS, END] if words else WORDS, key=scores.__getitem__))
        assert best.tokens + [END] * best.finished == words


def test_a_model_that_never_ends_gives_its_best_at_each_sentences_own_limit():
    chain = Chain([[0, 0, 0.7, 0.3]] * 4)
    found = search(chain, [[2], [2]], [3, 7], beam=3)
    assert [(best.tokens, best.finished) for (best,) in found] == [([2] * n, False) for n in (3, 7)]
    assert found[1][0].score == pytest.approx(math.log(0.7))


def test_a_longer_hypothesis_that_wins_after_the_penalty_is_waited_for():
    # "2" ends at once with 0.6. "3 4 5 6" has 0.4, spread over more tokens.
    rows = torch.eye(7)[[0, 1, 1, 4, 5, 6, 1]].tolist()
    chain = Chain([[0, 0, 0.6, 0.4, 0, 0, 0], *rows[1:]])
    assert search(chain, [[2]], [9], beam=2, length_penalty=0)[0][0].tokens == [2]
    longer, shorter = search(chain, [[2]], [9], beam=2, n_best=2, length_penalty=1)[0]
    assert (longer.tokens, shorter.tokens) == ([3, 4, 5, 6], [2])
    assert (longer.score, shorter.score) == pytest.approx((math.log(0.4) / 5, math.log(0.6) / 2))
    assert search(chain, [[2]], [9], beam=2, length_penalty=1)[0] == [longer]


@pytest.mark.parametrize("free_tokens, winner", [(1, [2]), (2, [3, 4, 5, 6])])
def test_an_early_stop_waits_only_for_what_could_win_within_its_free_tokens(free_tokens, winner):
    # At length 2, "2" has log(0.6) / 2. log(0.4) / 3 is less than that, and log(0.4) / 4 more.
    rows = torch.eye(7)[[1, 1, 4, 5, 6, 1]].tolist()
    chain = Chain([[0, 0, 0.6, 0.4, 0, 0, 0], *rows])
    assert search(chain, [[2]], [9], beam=2, free_tokens=free_tokens)[0][0].tokens == winner


@pytest.mark.parametrize(("temperature", "top_k"), [(1, 7), (0.5, 3)])
def test_samples_come_as_often_as_the_model_says(temperature, top_k):
    first = torch.tensor([0.1, 0.1, 0.4, 0.2, 0.1, 0.06, 0.04])
    chain = Chain([first.tolist(), *[[0, 0.5, 0, 0, 0, 0, 0.5]] * 6])
    count, rules = 3_000, {"start": START, "end": END, "banned": [0], "temperature": temperature}
    rules["top_k"] = top_k
    seeds = [(row,) for row in range(count)]
    drawn = sample(chain, Packed.from_lists([[2]]), limits=[2] * count, seeds=seeds, **rules)
    odds = first[2:][:top_k].double() ** (1 / temperature)
    seen = [sum(each.tokens[0] == word for each in drawn) for word in range(2, 7)[:top_k]]
    assert sum(seen) == count
    assert chisquare(seen, odds / odds.sum() * count).pvalue > 0.01
    assert {(len(each.tokens), each.finished) for each in drawn} == {(1, True), (2, False)}
    assert drawn[0].score == pytest.approx(math.log(first[drawn[0].tokens[0]] * 0.5) / 2)
