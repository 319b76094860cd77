import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from heedful.preprocessing.cleaning.selection import draw, linked_groups, repeats
from heedful.preprocessing.utils.arrays import random_bits

# Keys that differ in their low bits alone, and in their high bits alone.
KEYS = st.builds(lambda high, low: high << 58 | low, st.integers(0, 12), st.integers(0, 2))


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr("heedful.preprocessing.utils.arrays._BLOCK", 4)


@given(rows=st.lists(st.tuples(KEYS, KEYS), min_size=1, max_size=50))
def test_repeats_and_groups_are_those_of_a_plain_search(small_blocks, rows):
    keys = np.array(rows, np.uint64).T
    firsts = [left for left, _ in rows]
    assert repeats(keys[0]).tolist() == [key in firsts[:at] for at, key in enumerate(firsts)]
    shared = (keys[:, :, None] == keys[:, None, :]).any(0)
    components = connected_components(coo_array(shared), directed=False)[1].tolist()
    assert linked_groups(keys).tolist() == [components.index(each) for each in components]


@given(count=st.integers(0, 70), seed=st.integers(0, 9))
def test_drawing_in_blocks_gives_the_start_of_the_whole_order(count, seed):
    keys = np.arange(60) % 45
    blocks = ((each, keys[each]) for each in np.split(np.arange(60), 10))
    whole = np.argsort(random_bits(keys, seed), kind="stable")
    assert draw(blocks, count, seed).tolist() == whole[:count].tolist()
