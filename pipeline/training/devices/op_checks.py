"""Each fast op on a device, beside its plain version on the CPU in fp32, for `heedful check`.

A check makes its own inputs, and gives its outputs and gradients by the fast way or the plain one.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from heedful.pipeline.inference.search.beam import beam_search
from heedful.pipeline.networks.recurrent import Recurrent, RecurrentConfig
from heedful.pipeline.networks.transformer import Transformer, TransformerConfig
from heedful.pipeline.ops import attention, cross_entropy, memory, newton_schulz, norm, rnn, top_k
from heedful.pipeline.ops.dropout import Dropout
from heedful.pipeline.ops.filler import IGNORED
from heedful.pipeline.ops.flat_batch import FlatBatch
from heedful.pipeline.ops.graphs import Graphs
from heedful.pipeline.ops.hardware import HALVES, evaluating, seeded
from heedful.pipeline.ops.kernels.available import with_our_kernels
from heedful.pipeline.ops.packed import Bounds, Packed, to_device
from heedful.pipeline.ops.precision import for_matmuls
from heedful.pipeline.schema import Precision

EXACT, TF32, HALF = 1e-4, 5e-3, 4e-2  # of the error's norm, as a share of the result's
SHORT, LONG, UNEVEN = [7, 1, 12, 5], [70, 130, 45], [200, *[2] * 12]
MANY_SHORT, MANY_LONG = [7, 1, 70] * 28, LONG * 9  # enough for our own kernels
HEADS, WIDTH, VOCABULARY = 4, 128, 1_002
DELAYING_SIZE = 1 << 22  # of work that outlasts the host's next calls

Check = Callable[[torch.device, bool], Sequence[Tensor]]


class CheckResult(NamedTuple):
    op: str
    passed: bool
    detail: str


def check_ops(device: torch.device, precision: Precision) -> Iterator[CheckResult]:
    half = HALVES.get(precision)
    usual = HALF if half else TF32 if device.type == "cuda" else EXACT
    checks = _CHECKS | _GPU_CHECKS if device.type == "cuda" else _CHECKS
    for op, (check, own_tolerance) in checks.items():
        try:
            with seeded(0):
                plain = check(torch.device("cpu"), False)
            with evaluating(device, precision), seeded(0, device), with_our_kernels():
                fast = [each.float().cpu() for each in check(device, True)]
            errors = [(a - b).norm() / b.norm() for a, b in zip(fast, plain, strict=True)]
        except Exception as error:  # which is what the check is there to find
            cause = " ".join(str(error).split())[:300]
            yield CheckResult(op, False, f"{type(error).__name__}: {cause}")
        else:
            worst, limit = float(torch.stack(errors).detach().max()), own_tolerance or usual
            yield CheckResult(op, worst <= limit, f"off by {worst:.1e}, of at most {limit:.0e}")


def _inputs(device: torch.device, *shapes: tuple[int, ...]) -> list[Tensor]:
    return [torch.randn(shape).to(device).requires_grad_() for shape in shapes]


def _with_gradients(output: Tensor, inputs: Sequence[Tensor]) -> list[Tensor]:
    direction = torch.arange(output.numel(), device=output.device).cos().view(output.shape)
    with torch.autocast(output.device.type, enabled=False):
        (output * direction).sum().backward()
    return [output, torch.cat([each.grad.flatten() for each in inputs if each.grad is not None])]


def _attention(
    queries: list[int], keys: list[int], device: torch.device, fast: bool, reach: int | None = None
) -> list[Tensor]:
    bounds = [Bounds.of(np.array(lengths), device) for lengths in (queries, keys)]
    layout = attention.PackedLayout(bounds[0], bounds[1], causal=queries is keys).within(reach)
    inputs = _inputs(device, *((sum(n), HEADS, WIDTH // HEADS) for n in (queries, keys, keys)))
    q, k, v = map(for_matmuls, inputs)
    if fast:
        return _with_gradients(layout.attend(q, k, v, Dropout(0)), inputs)
    return _with_gradients(attention.attend_plainly(q, k, v, layout, Dropout(0)), inputs)


def _attention_dropout(head_width: int, device: torch.device, fast: bool) -> list[Tensor]:
    """Over two keys of equal weight and value 1, an output is 0, 1 or 2: mean 1, variance 1 / 2."""
    if not fast:
        return [torch.tensor(1.0), torch.tensor(0.5)]
    bounds = Bounds.of(np.full(4_000, 2), device)
    ones = for_matmuls(torch.ones(8_000, HEADS, head_width, device=device))
    output = attention.PackedLayout(bounds, bounds).attend(ones, ones, ones, Dropout(0.5)).float()
    return [output.mean(), output.var()]


def _dropout(device: torch.device, fast: bool) -> list[Tensor]:
    ones = torch.ones(200_000, device=device)
    output = Dropout(0.25)(ones) if fast else nn.functional.dropout(ones, 0.25)
    return [output.mean(), output.var()]


def _sum_and_norm(device: torch.device, fast: bool) -> list[Tensor]:
    layer = nn.LayerNorm(WIDTH).to(device)
    x, update = _inputs(device, *[(sum(MANY_LONG), WIDTH)] * 2)
    y = norm.added_and_normed(layer, x, for_matmuls(update), Dropout(0))
    output = y + norm.sum_for_matmuls(y) + norm.normed_for_matmuls(layer, x)
    return _with_gradients(output, [x, update, *layer.parameters()])


def _loss(device: torch.device, fast: bool) -> list[Tensor]:
    states, weight, bias = _inputs(device, (300, WIDTH), (VOCABULARY, WIDTH), (VOCABULARY,))
    labels = torch.randint(VOCABULARY, (300,)).index_fill(0, torch.tensor(0), IGNORED).to(device)
    loss = cross_entropy.linear_cross_entropy if fast else cross_entropy.plain_cross_entropy
    return _with_gradients(loss(states, weight / 8, bias, labels, 0.1)[0], [states, weight, bias])


def _transformer(device: torch.device) -> tuple[Transformer, Packed, Packed]:
    sizes = {"width": WIDTH, "heads": HEADS, "feed_forward": 64, "vocab_size": 50}
    config = TransformerConfig(**sizes, encoder_layers=1, decoder_layers=1, dropout=0)  # type: ignore[arg-type]
    source, target = (
        Packed.from_lists([torch.randint(50, (n,)).tolist() for n in lengths]).to(device)
        for lengths in (SHORT, [6] * len(SHORT))
    )
    return Transformer(config).to(device), source, target


def _blocks(device: torch.device, fast: bool) -> list[Tensor]:
    """The plain way is a pair at a time, with the projections apart and nothing cast."""
    network, source, target = _transformer(device)
    batches = [(source, target)] if fast else zip(_singly(source), _singly(target), strict=True)
    states = torch.cat([network(*batch) for batch in batches])
    return _with_gradients(states, [*network.parameters()])


def _singly(batch: Packed) -> list[Packed]:
    return [Packed.from_lists([ids.tolist()]) for ids in batch.tokens.split(batch.lengths.tolist())]


@torch.no_grad()
def _kv_cache(device: torch.device, fast: bool) -> list[Tensor]:
    network, source, target = _transformer(device)
    if not fast:
        return [network.embeddings.logits(network(source, target))]
    state, steps = network.encode(source), []
    for tokens in target.tokens.view(len(SHORT), -1, 1).unbind(1):
        logits, state = network.step(tokens, state)
        steps.append(logits)
    return [torch.cat(steps, 1).flatten(0, 1)]


def _recurrent_layer(
    kind: type[rnn.Cell], device: torch.device, fast: bool, rectangular: bool = False
) -> list[Tensor]:
    cells = [kind(WIDTH, 32).to(device) for _ in range(2)]
    (x,) = _inputs(device, (sum(SHORT), WIDTH))
    steps = rnn.TimeMajor.of(np.array(SHORT), device)
    if fast and rectangular:
        steps = to_device(rnn.TimeMajor.rectangular(np.array(SHORT), 16), device)
    if fast:
        states, final = rnn.run_layer(cells, steps.by_step(x), steps)
    else:
        states, final = rnn.run_torchs_layer(cells, steps.by_step(x), list(steps.batch_sizes))
    outputs = steps.by_sequence(states), final
    return _with_gradients(torch.cat(outputs), [x, *nn.ModuleList(cells).parameters()])


def _gru_cell(device: torch.device, fast: bool) -> list[Tensor]:
    cell, (x, state) = rnn.GruCell(WIDTH, 32).to(device), _inputs(device, (9, WIDTH), (9, 32))
    weights = cell.input.weight, cell.hidden.weight, cell.input.bias, cell.hidden.bias
    output = cell(x, state) if fast else torch.gru_cell(x, state, *weights)
    return _with_gradients(output, [x, state, *weights])


def _recurrent_attention(device: torch.device, fast: bool) -> list[Tensor]:
    query, keys, values = inputs = _inputs(
        device, (len(SHORT), 8), (sum(SHORT), 8), (sum(SHORT), 24)
    )
    if fast:
        source = memory.memory_of(keys, values, memory.PairIndex.of(np.array(SHORT), None, device))
        weights = source.softmax((source.per_key(query) * source.keys).sum(-1))
        return _with_gradients(source.weighted_sum(weights), inputs)
    sentences = zip(query, keys.split(SHORT), values.split(SHORT), strict=True)
    return _with_gradients(torch.stack([(k @ q).softmax(0) @ v for q, k, v in sentences]), inputs)


def _top_k(device: torch.device, fast: bool) -> list[Tensor]:
    totals, log_probs = _inputs(device, (6, 5), (6, 5, VOCABULARY))
    best, places = (top_k.top_k if fast else top_k.plain_top_k)(totals, log_probs, 10)
    return [best, places.float()]


def _orthogonalisation(device: torch.device, fast: bool) -> list[Tensor]:
    """The iterations bring the singular values to within about a third of 1."""
    matrices = torch.randn(2, 64, WIDTH).to(device)
    if fast:
        with torch.autocast(device.type, enabled=False):
            return [newton_schulz.orthogonalised(matrices, n) for n in newton_schulz.POLYNOMIALS]
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    return [left @ right] * len(newton_schulz.POLYNOMIALS)


def _recorded_search(recurrent: bool, device: torch.device, fast: bool) -> list[Tensor]:
    transformer, source, _ = _transformer(device)
    config = RecurrentConfig(vocab_size=50, width=WIDTH, state_width=32, dropout=0)
    network = Recurrent(config).to(device) if recurrent else transformer
    found = beam_search(
        network, source, limits=[3, 6, 4, 5], start=1, end=2, banned=[0], beam=3, recorded=fast
    )
    return [torch.tensor([best[0].score for best in found]).exp()]


def _event_in_a_graph(device: torch.device, fast: bool) -> list[Tensor]:
    """As the gradients' all-reduce does, another stream waits for one point of a replay."""
    numbers = torch.arange(1.0, 5)
    if not fast:
        return [numbers]
    graphs, stream = Graphs(torch.cuda.Stream(device)), torch.cuda.Stream(device)
    event, delay = torch.cuda.Event(external=True), torch.zeros(DELAYING_SIZE, device=device)
    written, seen = torch.zeros((), device=device), torch.zeros(len(numbers), device=device)

    def work(number: Tensor) -> None:
        for _ in range(32):
            delay.cos_()
        written.copy_(number)
        event.record()

    for place, number in enumerate(numbers):
        graphs.run(work, FlatBatch.of(number, static=True))
        stream.wait_event(event)
        with torch.cuda.stream(stream):
            seen[place].copy_(written)
        torch.cuda.current_stream(device).wait_stream(stream)
    return [seen]


_CHECKS: dict[str, tuple[Check, float | None]] = {
    "causal attention, short": (partial(_attention, SHORT, SHORT), None),
    "causal attention, long": (partial(_attention, LONG, LONG), None),
    "cross-attention": (partial(_attention, LONG, LONG[::-1]), None),
    "cross-attention, uneven": (partial(_attention, UNEVEN, [*UNEVEN]), None),
    "local attention": (partial(_attention, LONG, [*LONG], reach=16), None),
    "attention dropout": (partial(_attention_dropout, 8), HALF),
    "dropout": (_dropout, HALF),
    "cross-entropy": (_loss, None),
    "Transformer blocks": (_blocks, None),
    "KV cache": (_kv_cache, None),
    "GRU layer": (partial(_recurrent_layer, rnn.GruCell), None),
    "LSTM layer": (partial(_recurrent_layer, rnn.LstmCell), None),
    "GRU rectangle": (partial(_recurrent_layer, rnn.GruCell, rectangular=True), None),
    "LSTM rectangle": (partial(_recurrent_layer, rnn.LstmCell, rectangular=True), None),
    "GRU cell": (_gru_cell, None),
    "recurrent attention": (_recurrent_attention, None),
    "top k": (_top_k, None),
    "Muon's orthogonalisation": (_orthogonalisation, 0.3),
}
_GPU_CHECKS: dict[str, tuple[Check, float | None]] = {
    "causal attention, many short": (partial(_attention, MANY_SHORT, MANY_SHORT), None),
    "cross-attention, many long": (partial(_attention, MANY_LONG, MANY_LONG[::-1]), None),
    "attention dropout, many short": (partial(_attention_dropout, 16), HALF),
    "sum and norm": (_sum_and_norm, None),
    "recorded search, Transformer": (partial(_recorded_search, False), None),
    "recorded search, GRU": (partial(_recorded_search, True), None),
    "event in a CUDA graph": (_event_in_a_graph, EXACT),
}
