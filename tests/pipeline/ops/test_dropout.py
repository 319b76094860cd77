import pytest
import torch

from heedful.pipeline.ops.dropout import Dropout


@pytest.mark.parametrize("p", [0.1, 0.5])
def test_dropout_drops_its_share_keeps_the_mean_and_follows_the_seed(p):
    dropout, ones = Dropout(p), torch.ones(200_001)
    torch.manual_seed(3)
    first, second = dropout(ones), dropout(ones)
    assert (first == 0).float().mean().item() == pytest.approx(p, abs=0.005)
    assert first.mean().item() == pytest.approx(1, abs=0.01)
    assert not torch.equal(first, second)
    torch.manual_seed(3)
    torch.testing.assert_close(dropout.added(2 * ones, ones), 2 + first)
    assert torch.equal(dropout.eval()(ones), ones)
