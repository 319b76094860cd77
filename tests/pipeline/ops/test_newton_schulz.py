import pytest
import torch

from heedful.pipeline.ops.newton_schulz import A, B, C, gram_iterations, plain_iterations


@pytest.mark.parametrize("iterations", [plain_iterations, gram_iterations])
@pytest.mark.parametrize("decades, rank", [(0, 32), (3, 32), (8, 32), (1, 2), (0, 0)])
def test_each_singular_value_goes_through_the_polynomial_five_times(iterations, decades, rank):
    torch.manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(3, 32, 128).double(), full_matrices=False)
    values = torch.logspace(0, -decades, 32).double() * (torch.arange(32) < rank)
    values /= values.norm().clamp(min=1e-12)
    found = iterations(((left * values) @ right).float())
    for _ in range(5):
        values = A * values + B * values**3 + C * values**5
    torch.testing.assert_close(found.double(), (left * values) @ right, atol=2e-3, rtol=0)
