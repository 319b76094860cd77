"""Our Triton kernels beside torch's formulas in fp64: on a GPU, and in Triton's interpreter."""

import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from torch.nn.functional import layer_norm

from heedful.pipeline.networks.modernbert import Rotation
from heedful.pipeline.ops.packed import Bounds

triton = pytest.importorskip("triton")

from triton.backends.compiler import GPUTarget  # noqa: E402

from heedful.pipeline.ops.kernels import attention, norm, rotary  # noqa: E402

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"  # Triton reads it as it is imported
DEVICE = "cpu" if INTERPRETED else "cuda"
HALVES = [torch.float16] if INTERPRETED else [torch.float16, torch.bfloat16]
runs_kernels = (lambda test: test) if INTERPRETED else pytest.mark.cuda
HEADS, WIDTH = 3, 16


@pytest.mark.skipif(INTERPRETED, reason="this is that run")
def test_in_the_interpreter():
    command = sys.executable, "-m", "pytest", "-q", "--noconftest", "-p", "no:cacheprovider"
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    done = subprocess.run([*command, __file__], env=environment, capture_output=True, text=True)
    assert done.returncode == 0 and " passed, 3 skipped" in done.stdout, done.stdout


def assert_alike(outputs, plain, inputs, half):
    """The results and their gradients, to a few roundings."""
    directions = [torch.randn_like(each).to(half).to(each.dtype) for each in outputs]
    found, expected = (
        [*results, *torch.autograd.grad(results, inputs, directions, retain_graph=True)]
        for results in (outputs, plain)
    )
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours - theirs).norm() <= torch.finfo(half).eps * (2 * theirs.norm() + 1)


def attended(inputs, queries, keys, causal=False, p=0.0, reach=None):
    torch.manual_seed(1)
    bounds = [Bounds.of(np.array(lengths), DEVICE) for lengths in (queries, keys)]
    return attention.attend(*inputs, *bounds, causal, p, reach)


def plain_weights(query, key, queries, keys, causal=False, reach=None):
    """(H, all queries, all keys)"""
    (a, i), (b, j) = (
        torch.tensor([(n, i) for n, length in enumerate(side) for i in range(length)]).to(DEVICE).T
        for side in (queries, keys)
    )
    ahead = j - i[:, None]
    visible = (
        (a[:, None] == b) & (ahead <= (0 if causal else 999)) & (ahead.abs() <= (reach or 999))
    )
    scores = torch.einsum("qhd,khd->hqk", query.double(), key.double()) / query.size(2) ** 0.5
    return scores.masked_fill(~visible, -torch.inf).softmax(2)


@runs_kernels
@pytest.mark.parametrize("half", HALVES)
@settings(max_examples=6, deadline=None, derandomize=True, database=None)
@given(
    st.lists(st.tuples(st.integers(0, 70), st.integers(1, 70)), min_size=1, max_size=3),
    st.sampled_from(["cross", "causal", "local"]),
)
@example([(0, 3), (33, 65)], "cross")
@example([(1, 1), (1, 97), (1, 32)], "causal")
@example([(1, 150)], "local")
def test_attention(half, pairs, kind):
    keys = [2, *(k for _, k in pairs)]
    queries = [1, *(q for q, _ in pairs)] if kind == "cross" else keys
    how = {"causal": kind == "causal", "reach": 5 if kind == "local" else None}
    torch.manual_seed(0)
    query, both = (
        torch.randn(sum(lengths), heads, WIDTH).to(DEVICE, half).requires_grad_()
        for lengths, heads in ((queries, HEADS), (keys, 2 * HEADS))
    )
    key, value = both.chunk(2, 1)  # with gaps between their rows, as after one projection
    weights = plain_weights(query, key, queries, keys, **how)
    plain = torch.einsum("hqk,khd->qhd", weights, value.double())
    ours = attended((query, key, value), queries, keys, **how)
    assert_alike([ours], [plain], [query, both], half)


@runs_kernels
@pytest.mark.parametrize("lengths", [[40, 7, 17], [64]])
def test_attention_drops_the_same_weights_both_ways(lengths):
    """With the identity for values, the output is the weights that were kept."""
    torch.manual_seed(0)
    inputs = [torch.randn(64, HEADS, 64).to(DEVICE, HALVES[-1]).requires_grad_() for _ in range(3)]
    query, key, value = inputs
    identity = torch.eye(64)[:, None].repeat(1, HEADS, 1).to(value)
    kept = attended((0 * query, key, identity), lengths, lengths, p=0.25).transpose(0, 1) > 0
    weights = plain_weights(query, key, lengths, lengths)
    assert kept[weights > 0].float().mean().item() == pytest.approx(0.75, abs=0.02)
    assert not torch.equal(kept[0], kept[1])
    plain = torch.einsum("hqk,khd->qhd", weights * kept / 0.75, value.double())
    assert_alike([attended(inputs, lengths, lengths, p=0.25)], [plain], inputs, HALVES[-1])


@runs_kernels
@pytest.mark.parametrize(
    "parts_of",
    [
        lambda x: x.chunk(3, 1),
        lambda x: x.chunk(3, 1)[::-1],
        lambda x: x.chunk(6, 1)[1:4],
        lambda x: [x] * 3,
        lambda x: [*x.chunk(2, 1), x.chunk(2, 1)[0]],
        lambda x: x.chunk(3, 0),
        lambda x: [each.transpose(0, 1) for each in x.view(3, -1, 7, WIDTH)],
    ],
    ids=["whole", "reversed", "half", "the same", "one twice", "rows", "by head"],
)
def test_attention_gives_the_gradient_of_whatever_its_inputs_are_views_of(parts_of):
    torch.manual_seed(0)
    x = torch.randn(21, 6, WIDTH).to(DEVICE, HALVES[-1]).requires_grad_()
    query, key, value = parts = parts_of(x * 1)
    lengths = [len(query)]
    plain = torch.einsum(
        "hqk,khd->qhd", plain_weights(query, key, lengths, lengths), value.double()
    )
    assert_alike([attended(parts, lengths, lengths)], [plain], [x], HALVES[-1])


@runs_kernels
def test_the_rotation_is_a_product_of_complex_numbers():
    torch.manual_seed(0)
    x = torch.randn(45, HEADS, 32).to(DEVICE, HALVES[-1]).requires_grad_()
    turn = Rotation.of(torch.arange(45, device=DEVICE), 32, 100)
    factors = torch.complex(turn.cos, turn.signed_sin)[..., 16:]
    product = torch.complex(*x.double().chunk(2, 2)) * factors
    ours = rotary.Rotate.apply(x, *(each.to(x.dtype) for each in turn))
    assert_alike([ours], [torch.cat([product.real, product.imag], 2)], [x], x.dtype)


def normed(x, update, weight, bias, p=0.0, half=HALVES[-1], seed=1):
    torch.manual_seed(seed)
    return norm.AddAndNorm.apply(x, update, weight, bias, 1e-5, p, half)


def kept_by_the_norm(rows, width, p, seed=1):
    """Of an update of ones, those that were kept come out above the mean."""
    ones = torch.ones(rows, width, device=DEVICE)
    return normed(0 * ones, ones.to(HALVES[-1]), ones[0], None, p, seed=seed)[0] > 0


@runs_kernels
@pytest.mark.parametrize("half", HALVES)
@pytest.mark.parametrize(
    ("rows", "width", "p", "outputs"),
    [(300, 100, 0.25, [0, 1]), (37, 768, 0.0, [0]), (1, 128, None, [1])],
    ids=["dropout", "the last layer", "nothing added"],
)
def test_the_norm(half, rows, width, p, outputs):
    torch.manual_seed(0)
    x, update, weight, bias = (
        (torch.randn(shape) + 3).to(DEVICE, dtype).requires_grad_()
        for shape, dtype in (((rows, width), None), ((rows, width), half), *[(width, None)] * 2)
    )
    total = x.double()
    if p is None:
        update = bias = None
    else:
        total = total + update.double() * (kept_by_the_norm(rows, width, p) / (1 - p) if p else 1)
    plain = layer_norm(total, [width], weight.double(), None if bias is None else bias.double())
    ours = normed(x, update, weight, bias, p or 0.0, half)
    inputs = [each for each in (x, update, weight, bias) if each is not None]
    assert_alike([ours[n] for n in outputs], [plain + 0 for _ in outputs], inputs, half)
    if p is not None:
        torch.testing.assert_close(ours[0], plain.float(), atol=1e-4, rtol=1e-4)


@runs_kernels
def test_a_mask_is_independent_of_its_neighbours_and_of_another_seeds():
    first, second = (kept_by_the_norm(200, 512, 0.1, seed).float() for seed in (1, 2))
    assert first.mean().item() == pytest.approx(0.9, abs=0.004)
    for other in second, first.roll(1, 0), *(first.roll(n, 1) for n in (1, 2, 16, 64)):
        assert torch.corrcoef(torch.stack([first.flatten(), other.flatten()]))[0, 1].abs() < 0.015
    for side, count in (0, 200), (1, 512):  # as even as chance makes them, and no more
        assert first.sum(side).var().item() == pytest.approx(count * 0.09, rel=0.3)


@pytest.mark.skipif(INTERPRETED, reason="it compiles nothing")
@pytest.mark.parametrize("capability", [80, 90])
def test_they_compile_for_an_a100_and_an_h100(capability, monkeypatch, tmp_path):
    """Which needs no GPU. The interpreter takes much that the compiler refuses."""
    compiled, launch = [], triton.JITFunction.run

    def without_launching(kernel, *arguments, warmup, **options):
        compiled.append(launch(kernel, *arguments, warmup=True, **options))

    card = SimpleNamespace(
        get_current_target=lambda: GPUTarget("cuda", capability, 32),
        get_current_device=lambda: f"pretend {capability}",
        get_current_stream=lambda device: 0,
    )
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(triton.runtime.driver, "_active", card)
    monkeypatch.setattr(triton.JITFunction, "run", without_launching)
    x, bounds = torch.zeros(64, 64, requires_grad=True), Bounds.of(np.array([64]))
    heads = x.bfloat16()[:, None]
    attention.attend(heads, heads, heads, bounds, bounds, False, 0.1, None).sum().backward()
    sum(normed(x, x.bfloat16(), x[0], x[1], 0.1)).sum().backward()
    rotary.Rotate.apply(heads, heads, heads)
    assert [len(each.asm["cubin"]) > 0 for each in compiled] == [True] * 5
