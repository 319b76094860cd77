"""Choosing records by 64-bit hashes of their text: repeats, a validation split, a sample."""

import unicodedata
from collections.abc import Sequence

import numpy as np
from xxhash import xxh3_64_intdigest

from heedful.preprocessing.utils.arrays import Array, random_bits

DEFAULT_VALID_SHARE = 0.05
DEFAULT_VALID_RECORDS = 2_000


def text_key(text: str) -> int:
    """A hash that is equal for texts that differ only in white space or Unicode composition."""
    return xxh3_64_intdigest(unicodedata.normalize("NFC", " ".join(text.split())).encode())


def document_key(text: str) -> int:
    """As `text_key`, but it leaves spaces out altogether, which is much faster on long text."""
    return xxh3_64_intdigest(unicodedata.normalize("NFC", text).encode().translate(None, b" \t\n"))


def repeats(keys: Array) -> Array:
    """True where a key has occurred before."""
    order = np.argsort(keys, kind="stable")
    ordered = keys[order]
    repeated = np.zeros(len(keys), bool)
    repeated[order[1:]] = ordered[1:] == ordered[:-1]
    return repeated


def among(keys: Array, others: Array) -> Array:
    """`np.isin` for many keys and few others, in a fraction of its memory."""
    if not len(others):
        return np.zeros(len(keys), bool)
    others = np.sort(others)
    found: Array = others.take(np.searchsorted(others, keys), mode="clip") == keys
    return found


def validation_count(records: int, valid_size: float | None) -> int:
    """How many records `valid_size=` asks for: a share below 1, a count from 1 on."""
    if valid_size is None:
        return min(int(records * DEFAULT_VALID_SHARE), DEFAULT_VALID_RECORDS)
    return int(valid_size) if valid_size >= 1 else round(records * valid_size)


def choose_validation(keys: Sequence[Array], count: int, seed: int) -> Array:
    """True for at most `count` records, none of which shares a text with a record left behind.

    `keys` has an array of `text_key`s for each text column.
    """
    groups = linked_groups(keys)
    sizes = np.bincount(groups, minlength=len(groups)).astype(np.int32)
    candidates = np.flatnonzero((sizes > 0) & (sizes <= count)).astype(np.int32)
    order = np.argsort(random_bits(keys[0][candidates], seed), kind="stable")
    chosen = np.zeros(len(groups), bool)
    for group in candidates[order[: 4 * count]].tolist():
        if sizes[group] <= count:
            chosen[group] = True
            count -= sizes[group]
    return chosen[groups]


def is_stratified(chosen: Array, classes: Array) -> bool:
    """Whether each class has its share of the chosen records, but for rounding, and has others."""
    totals = np.bincount(classes)
    taken = np.bincount(classes[chosen], minlength=len(totals))
    return bool(np.all((abs(taken - totals * chosen.sum() / len(chosen)) < 1) & (taken < totals)))


def choose_stratified(groups: Array, keys: Array, classes: Array, count: int, seed: int) -> Array:
    """As `choose_validation`, with each class's share as nearly as shared texts allow.

    `groups` are the `linked_groups`, and `keys` decide their order. `classes` are numbered from 0
    with no gap, and each keeps a record that is not chosen.
    """
    totals = np.bincount(classes)
    firsts, sizes = np.unique(groups, return_counts=True)
    members, ends = classes[np.argsort(groups, kind="stable")], sizes.cumsum()
    order = np.argsort(random_bits(keys[firsts], seed), kind="stable")
    chosen, taken = np.zeros(len(groups), bool), np.zeros_like(totals)
    for limits in _quotas(totals, count), totals - 1:  # the second fills what large groups left
        for group in order[~chosen[firsts[order]]].tolist():
            if not count:
                break
            its = members[ends[group] - sizes[group] : ends[group]]
            if len(its) > count or taken[its[0]] >= limits[its[0]]:
                continue
            present, counts = np.unique(its, return_counts=True)
            if np.all(taken[present] + counts <= limits[present]):
                chosen[firsts[group]], count = True, count - len(its)
                taken[present] += counts
    return chosen[groups]


def sample(chosen: Array, share: float, seed: int) -> Array:
    """Keep each true entry of `chosen` with probability `share`."""
    if share >= 1:
        return chosen
    return chosen & (np.random.default_rng(seed).random(len(chosen), np.float32) < share)


def _quotas(totals: Array, count: int) -> Array:
    """Each class's share of `count`, rounded up for those with the largest remainders."""
    quotas, remainders = np.divmod(totals * count, totals.sum())
    order = np.argsort(-remainders, kind="stable")
    can_spare = (quotas + 1 < totals)[order]
    quotas[order[can_spare][: count - quotas.sum()]] += 1
    return np.asarray(quotas)


def linked_groups(keys: Sequence[Array]) -> Array:
    """For each record, the first record that a chain of shared texts links it to."""
    groups = np.arange(len(keys[0]), dtype=np.int32)
    columns = [_first_with_same_key(column) for column in keys]
    while True:
        before = groups
        for first in columns:
            lowest = groups.copy()
            np.minimum.at(lowest, first, groups)
            groups = lowest[first]
        np.minimum.at(groups, before, groups.copy())  # lets long chains close in a few rounds
        groups = groups[groups]
        if np.array_equal(groups, before):
            return groups


def _first_with_same_key(keys: Array) -> Array:
    order = np.argsort(keys, kind="stable").astype(np.int32)
    ordered = keys[order]
    run_start = np.arange(len(keys), dtype=np.int32)
    run_start[1:][ordered[1:] == ordered[:-1]] = 0
    first = np.empty_like(order)
    first[order] = order[np.maximum.accumulate(run_start)]
    return first
