import pytest
import torch

from heedful.pipeline.networks.registry import Architecture
from heedful.pipeline.ops.skip_init import SkipInit

SIZES = {"vocab_size": 20, "width": 8, "heads": 2, "feed_forward": 8, "layers": 1}


@pytest.mark.parametrize("network", ["bert_pretraining", "modernbert_pretraining"])
def test_an_encoder_is_built_without_a_random_number(network):
    before = torch.get_rng_state()
    with SkipInit():
        Architecture.of(SIZES | {"network": network}).build()
    assert torch.equal(torch.get_rng_state(), before)


def test_what_is_no_parameter_is_drawn_as_ever():
    with SkipInit():
        assert torch.empty(8).normal_().all()
