import pytest
import torch
from torch.nn.functional import cross_entropy

from heedful.pipeline.ops import cross_entropy as losses


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
@pytest.mark.parametrize("rows", [0, 1, 700, 701])
@pytest.mark.parametrize("transposed", [False, True])
def test_the_chunked_loss_and_its_gradients_equal_cross_entropy(
    rows, smoothing, transposed, monkeypatch
):
    monkeypatch.setattr(losses, "SUM_TRANSPOSED", transposed)
    monkeypatch.setattr(losses, "CPU_CHUNK", 1)
    torch.manual_seed(0)
    shapes = (rows, 6), (50, 6), (50,)
    inputs = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    labels = torch.randint(50, (rows,))
    logits = torch.nn.functional.linear(*inputs)
    ours, unsmoothed = losses.linear_cross_entropy(*inputs, labels, smoothing)
    plain = cross_entropy(logits, labels, reduction="sum", label_smoothing=smoothing)
    found, expected = ([y, *torch.autograd.grad(0.3 * y, inputs)] for y in (ours, plain))
    torch.testing.assert_close(found, expected)
    states, weight, bias = inputs
    fixed = losses.linear_cross_entropy(states, weight.detach(), bias, labels, smoothing)[0]
    torch.testing.assert_close(torch.autograd.grad(0.3 * fixed, (states, bias)), expected[1::2])
    each, correct = losses.label_scores(*inputs, labels)
    torch.testing.assert_close(each, cross_entropy(logits, labels, reduction="none"))
    torch.testing.assert_close(unsmoothed, each.sum())
    assert correct.tolist() == (logits.argmax(1) == labels).tolist()


@pytest.mark.parametrize("rows", [1, 33, 701])
def test_the_rows_that_fill_a_bf16_batch_count_for_nothing(rows, monkeypatch):
    monkeypatch.setattr(losses, "CPU_CHUNK", 1)
    torch.manual_seed(0)
    inputs = [torch.randn(shape, requires_grad=True) for shape in ((rows, 6), (50, 6), (50,))]
    labels, logits = torch.randint(50, (rows,)), torch.nn.functional.linear(*inputs)
    with torch.autocast("cpu", torch.bfloat16):
        ours, _ = losses.linear_cross_entropy(*inputs, labels, 0.1)
    plain = cross_entropy(logits, labels, reduction="sum", label_smoothing=0.1)
    found, expected = ([y, *torch.autograd.grad(y, inputs)] for y in (ours, plain))
    for each, right in zip(found, expected, strict=True):
        assert each.shape == right.shape
        assert (each - right).norm() < 0.02 * right.norm()


@pytest.mark.parametrize("half", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("confidence", [1, 10, 16, 20])
def test_well_learnt_tokens_keep_the_gradients_precision_of_autocast(half, confidence):
    torch.manual_seed(0)
    weight, labels = torch.nn.functional.normalize(torch.randn(500, 64)), torch.randint(500, (64,))
    inputs = [each.requires_grad_() for each in (confidence * weight[labels], weight)]
    bias, scale = torch.zeros(500), 2**12  # as the loss scaler gives

    def plain(states, weight):
        return cross_entropy(torch.nn.functional.linear(states, weight), labels, reduction="sum")

    exact = torch.autograd.grad(plain(*(each.double() for each in inputs)), inputs)
    with torch.autocast("cpu", half):
        sums = losses.linear_cross_entropy(*inputs, bias, labels)[0], plain(*inputs)
    ours, usual = (torch.autograd.grad(scale * each.float(), inputs) for each in sums)
    for found, theirs, right in zip(ours, usual, exact, strict=True):
        error, usual_error = ((x / scale - right).norm() / right.norm() for x in (found, theirs))
        assert error < max(0.01, 1.5 * usual_error)


@pytest.mark.parametrize("tokens", [1, 387])
@pytest.mark.parametrize("loss", [losses.linear_cross_entropy, losses.plain_cross_entropy])
def test_the_consistency_loss_equals_both_kl_divergences_of_torch(tokens, loss, monkeypatch):
    monkeypatch.setattr(losses, "CPU_CHUNK", 1)
    torch.manual_seed(0)
    shapes = (2 * tokens + 2, 6), (50, 6), (50,)
    inputs = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    labels = torch.cat([torch.randint(50, (tokens,)), torch.tensor([-100])]).repeat_interleave(2)
    logits = torch.nn.functional.linear(*inputs)
    p, q = (torch.distributions.Categorical(logits=logits[row:-2:2]) for row in (0, 1))
    divergence = torch.distributions.kl_divergence(p, q) + torch.distributions.kl_divergence(q, p)
    right = cross_entropy(logits, labels, reduction="sum", label_smoothing=0.1)
    right = right + 1.5 * divergence.sum()
    ours, reported = loss(*inputs, labels, 0.1, 1.5)
    found, expected = ([y, *torch.autograd.grad(0.3 * y, inputs)] for y in (ours, right))
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(reported, cross_entropy(logits, labels, reduction="sum").detach())


def test_an_ignored_row_stays_finite_where_a_gpu_rounds_the_factors_to_tf32(monkeypatch):
    def in_tf32(*factors, out, mm=torch.mm):
        bits = (each.view(torch.int32) + (1 << 12) & -(1 << 13) for each in factors)
        return mm(*(each.view(torch.float32) for each in bits), out=out)

    monkeypatch.setattr(torch, "mm", in_tf32)
    inputs, labels = [*map(torch.randn, ((2, 6), (50, 6), (50,)))], torch.tensor([3, -100])
    plain = cross_entropy(torch.nn.functional.linear(*inputs), labels)
    assert losses.linear_cross_entropy(*inputs, labels)[0].item() == pytest.approx(
        plain.item(), abs=0.02
    )
