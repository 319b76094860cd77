from collections import Counter
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from heedful.pipeline.training.data import batch_plan, plan_in_runs
from heedful.pipeline.training.data.batch_plan import BatchPlan, slice_of
from heedful.pipeline.training.data.mixing import MixedPlan
from heedful.pipeline.training.data.plan_in_runs import PlanInRuns
from heedful.preprocessing.storage.joined import JoinedSplit

corpora = st.lists(st.integers(1, 30), min_size=1, max_size=200).map(np.array)
quick = settings(derandomize=True, deadline=None, max_examples=60)
kinds = st.sampled_from([BatchPlan, PlanInRuns])


@pytest.fixture(autouse=True, scope="module")
def short_runs():
    with patch.multiple(plan_in_runs, RUN_TOKENS=100, RUNS_IN_A_BLOCK=4):
        yield


@quick
@given(kinds, corpora, st.integers(30, 300), st.integers(0, 9), st.sampled_from([7, 1_000]))
def test_each_epoch_takes_each_record_once_in_even_steps(kind, lengths, budget, seed, block):
    with patch.object(batch_plan, "BLOCK_RECORDS", block):
        forward, backward = kind(lengths, budget, seed), kind(lengths, budget, seed)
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


def test_the_order_of_the_first_release_stays(monkeypatch):
    monkeypatch.setattr(batch_plan, "BLOCK_RECORDS", 4)
    plan = BatchPlan(np.arange(1, 12), 20, seed=3)
    stored = [[2, 5, 8], [10, 7], [1, 4, 3, 9], [0, 6], [9, 6], [0, 3, 4, 7]]
    assert [plan.records(step).tolist() for step in range(6)] == stored


@pytest.mark.parametrize("ranks", [1, 3, 8])
def test_a_rank_reads_ahead_long_runs_of_what_it_trains_on_and_no_more(ranks, monkeypatch):
    monkeypatch.setattr(plan_in_runs, "RUN_TOKENS", 4_000)
    monkeypatch.setattr(plan_in_runs, "RUNS_IN_A_BLOCK", 32)
    lengths = np.sort(np.random.default_rng(0).integers(10, 30, 20_000))
    plan, readers = PlanInRuns(lengths, 16_000, seed=0), np.zeros(len(lengths), int)
    for rank in range(ranks):
        read, trained, runs = set(), 0, set()
        for step in range(plan.steps_per_epoch):
            due = plan.runs_due(step, rank, ranks)
            ours = slice_of(plan.records(step), lengths, rank, ranks).tolist()
            in_memory = set().union(*due)
            assert lengths[list(in_memory)].sum() < 0.6 * plan.tokens / ranks  # 2 of the 4 blocks
            trained += lengths[list(in_memory.intersection(ours))].sum()
            read, runs = read | in_memory, runs | due
        assert trained > 0.9 * plan.tokens / ranks
        assert np.mean(list(map(len, runs))) > 100  # a run has 200, and ranks split some
        readers[list(read)] += 1
    assert readers.min() == 1 and readers.mean() < 1.3  # the next epoch's first block is due too
    assert np.ptp(lengths[plan.records(0)]) > 10  # a step is a fair sample of the sorted file


class Lengths:
    path = None

    def __init__(self, lengths):
        self.lengths = lengths

    def __len__(self):
        return len(self.lengths)


@quick
@given(kinds, st.tuples(corpora, corpora, corpora), st.sampled_from([(0.3, 0.1), (0.05, 0.9)]))
def test_mixed_folders_get_their_shares_and_go_round_in_whole_passes(kind, parts, shares):
    split, first = JoinedSplit(list(map(Lengths, parts))), kind(parts[0], 100, 0)
    plan, every = MixedPlan(split, first, shares), np.concatenate(parts)
    steps = [plan.records(step) for step in range(2 * plan.steps_per_epoch)]
    assert len(set(np.concatenate(steps))) == sum(map(len, steps))  # so no masks come twice
    met, start = Counter(np.concatenate(steps) % len(every)), 0
    for part, share in zip(parts, [1 - sum(shares), *shares], strict=True):
        own = range(start, start := start + len(part))
        times = {met[record] for record in own}
        assert times == {2} if own.start == 0 else max(times) - min(times) <= 1
        wanted = share / (1 - sum(shares)) * parts[0].sum() / plan.steps_per_epoch
        for records in steps:
            ours = [record for record in records % len(every) if record in own]
            assert abs(every[ours].sum() - wanted) <= 31
    assert all(plan.lengths[each].tolist() == every[each % len(every)].tolist() for each in steps)
