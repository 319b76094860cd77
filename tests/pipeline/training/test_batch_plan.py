from unittest.mock import patch

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from heedful.pipeline.training import batch_plan
from heedful.pipeline.training.batch_plan import BatchPlan, slice_of

corpora = st.lists(st.integers(1, 30), min_size=1, max_size=200).map(np.array)
quick = settings(derandomize=True, deadline=None, max_examples=60)


@quick
@given(corpora, st.integers(30, 300), st.integers(0, 9), st.sampled_from([7, 1_000]))
def test_each_epoch_takes_each_record_once_in_even_steps(lengths, budget, seed, block):
    with patch.object(batch_plan, "BLOCK_RECORDS", block):
        forward, backward = BatchPlan(lengths, budget, seed), BatchPlan(lengths, budget, seed)
    count = forward.steps_per_epoch
    steps = [forward.records(step).tolist() for step in range(2 * count)]
    assert [backward.records(step).tolist() for step in range(2 * count)[::-1]] == steps[::-1]
    for epoch in steps[:count], steps[count:]:
        assert sorted(record for step in epoch for record in step) == list(range(len(lengths)))
    assert all(abs(lengths[step].sum() - lengths.sum() / count) <= 30 for step in steps)


def test_epochs_and_seeds_give_other_orders():
    lengths = np.full(100, 5)
    orders = {
        tuple(BatchPlan(lengths, 500, seed).records(step)) for seed in (0, 1) for step in (0, 1)
    }
    assert len(orders) == 4


@quick
@given(corpora, st.integers(1, 9))
def test_slices_share_a_step_out_evenly(lengths, count):
    records = np.arange(len(lengths))
    slices = [slice_of(records, lengths, index, count) for index in range(count)]
    assert np.concatenate(slices).tolist() == records.tolist()
    assert all(abs(lengths[each].sum() - lengths.sum() / count) <= 30 for each in slices)
