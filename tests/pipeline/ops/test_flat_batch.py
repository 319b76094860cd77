import pickle

import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from heedful.pipeline.ops.flat_batch import FlatBatch
from heedful.pipeline.ops.packed import Packed

DTYPES = torch.bool, torch.int32, torch.int64, torch.float32, torch.float64
TENSORS = st.builds(
    lambda shape, dtype: (5 * torch.randn(shape)).to(dtype),
    st.lists(st.integers(0, 5), max_size=3),
    st.sampled_from(DTYPES),
)


@settings(max_examples=50, deadline=None, derandomize=True)
@given(st.recursive(TENSORS | st.integers(), lambda parts: st.tuples(parts, parts), max_leaves=6))
def test_any_batch_comes_back_from_another_process_as_it_was(batch):
    flat = pickle.loads(pickle.dumps(FlatBatch.of(batch, static=False)))
    torch.testing.assert_close(flat.unpacked(), batch, atol=0, rtol=0)


def test_a_signature_holds_all_that_the_host_can_read_and_no_more():
    def signature(lengths, longest=4):
        batch = Packed.from_flat(np.random.randint(9, size=sum(lengths)), np.array(lengths))
        batch.bounds = batch.bounds._replace(max_length=longest)
        return FlatBatch.of(batch, static=True).signature

    assert signature([2, 4]) == signature([3, 3])
    others = signature([2, 3]), signature([2, 2, 2]), signature([2, 4], longest=5)
    assert len({signature([2, 4]), *others}) == 4
