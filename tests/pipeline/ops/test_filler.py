import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from heedful.pipeline.ops.filler import DoesNotFit, MeasuringFiller
from heedful.pipeline.ops.packed import Packed

LONGEST = 30


def batch_of(lengths):
    return Packed.from_flat(np.arange(1, sum(lengths) + 1), np.array(lengths))


def filler_from(batches):
    measuring = MeasuringFiller()
    for batch in batches:
        measuring.rows(np.arange(len(batch.tokens))[::3], measuring.added(batch), batch)
    return measuring.static_filler(LONGEST)


@settings(max_examples=100, deadline=None, derandomize=True)
@given(st.lists(st.lists(st.integers(2, LONGEST), min_size=1), min_size=1, max_size=6))
def test_every_measured_batch_gets_one_shape_and_keeps_its_own_rows(all_lengths):
    batches, shapes = [batch_of(lengths) for lengths in all_lengths], set()
    filler = filler_from(batches)
    for real in batches:
        filled, marked = filler.added(real), np.arange(len(real.tokens))[::3]
        rows = filler.rows(marked, filled, real)
        shapes.add((len(filled.tokens), len(filled.lengths), filled.bounds.max_length, len(rows)))
        assert filled.tokens[: len(real.tokens)].equal(real.tokens)
        assert filled.lengths[: len(real.lengths)].tolist() == real.lengths.tolist()
        assert 1 <= filled.lengths.min() <= filled.lengths.max() <= filled.bounds.max_length
        assert filled.lengths.sum() == len(filled.tokens) == len(filled.positions)
        assert rows[: len(marked)].tolist() == marked.tolist()
        assert all(len(real.tokens) <= row < len(filled.tokens) for row in rows[len(marked) :])
    assert len(shapes) == 1


@pytest.mark.parametrize("lengths", [[5] * 40, [1] * 9, [7]])
def test_a_batch_with_more_tokens_or_sequences_or_a_longer_one_does_not_fit(lengths):
    with pytest.raises(DoesNotFit):
        filler_from([batch_of([5, 5])]).added(batch_of(lengths))


def test_batches_that_grow_through_a_run_are_not_filled_to_many_times_their_size():
    batches = [batch_of([2 + step // 2] * 700) for step in range(48)]
    filler = filler_from(batches)
    assert len(filler.added(batches[-1]).tokens) < 1.15 * len(batches[-1].tokens)
    with pytest.raises(DoesNotFit):
        filler.added(batches[24])
