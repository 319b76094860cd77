import pytest
import torch

from heedful.pipeline.ops.newton_schulz import (
    POLYNOMIALS,
    gram_iterations,
    orthogonalised,
    plain_iterations,
)


def singular_vectors():
    torch.manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(3, 32, 128).double(), full_matrices=False)
    return left, right


@pytest.mark.parametrize("count", POLYNOMIALS)
@pytest.mark.parametrize("iterations", [plain_iterations, gram_iterations])
@pytest.mark.parametrize("decades, rank", [(0, 32), (3, 32), (8, 32), (1, 2), (0, 0)])
def test_each_singular_value_goes_through_the_polynomials(iterations, count, decades, rank):
    left, right = singular_vectors()
    values = torch.logspace(0, -decades, 32).double() * (torch.arange(32) < rank)
    values /= values.norm().clamp(min=1e-12)
    found = iterations(((left * values) @ right).float(), count)
    if count == 3:
        values /= values.norm(4).clamp(min=1e-12)
    for a, b, c in POLYNOMIALS[count]:
        values = a * values + b * values**3 + c * values**5
    torch.testing.assert_close(found.double(), (left * values) @ right, atol=2e-3, rtol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_three_iterations_bring_a_value_of_a_hundredth_or_more_near_1_in_any_precision(dtype):
    left, right = singular_vectors()
    for second in torch.linspace(0.02, 1, 30):  # which takes the first through the deepest dip
        values = torch.tensor([1, second, second, *torch.linspace(0.014, 0.1, 29)]).double()
        found = plain_iterations(((left * values / values.norm()) @ right).to(dtype), 3)
        along = (left.mT @ found.double() @ right.mT).diagonal(dim1=1, dim2=2)
        assert (along - 1).abs().max() < (0.5 if dtype == torch.bfloat16 else 0.32)
    assert not plain_iterations(torch.zeros(1, 4, 4, dtype=dtype), 3).any()


@pytest.mark.usefixtures("muon_in_fp32")
@pytest.mark.parametrize("shape, side", [((2, 8, 20), 1), ((2, 20, 8), 2), ((2, 8, 8), 1)])
def test_strips_along_the_shorter_side_are_taken_apart(shape, side):
    matrices = torch.randn(shape)
    apart = torch.cat([orthogonalised(strip, 3) for strip in matrices.split(4, side)], side)
    torch.testing.assert_close(orthogonalised(matrices, 3, block=4), apart, atol=1e-4, rtol=0)
    assert torch.equal(orthogonalised(matrices, 3, block=3), orthogonalised(matrices, 3))


def test_a_gradient_in_bf16_of_low_rank_stays_bounded():
    torch.manual_seed(0)
    gradient = (torch.randn(1, 64, 2) @ torch.randn(1, 2, 256)).bfloat16()
    assert torch.linalg.matrix_norm(orthogonalised(gradient, 5).float(), 2) < 1.3
