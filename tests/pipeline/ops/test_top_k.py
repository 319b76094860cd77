import pytest
import torch

from heedful.pipeline.ops.top_k import top_k


@pytest.mark.parametrize("size", [7, 130, 1_024, 1_031, 5_000])
def test_choosing_by_groups_equals_topk(size):
    random = torch.Generator().manual_seed(size)
    totals, log_probs = (
        torch.randn(6, 5, generator=random),
        torch.randn(6, 5, size, generator=random),
    )
    log_probs[0, -1, -1] = log_probs[1, 2, -1] = 9  # past the last whole group
    best, places = top_k(totals, log_probs, 10)
    expected = (totals[:, :, None] + log_probs).flatten(1).topk(10)
    assert torch.equal(best, expected.values)
    assert torch.equal(places, expected.indices)
