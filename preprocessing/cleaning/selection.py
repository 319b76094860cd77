"""Choosing records by 64-bit hashes of their text: repeats, a validation split, a sample.

A corpus may have a billion records, so whatever needs several arrays goes a block at a time.
"""

import math
import unicodedata
from collections.abc import Iterable, Iterator

import numpy as np
from xxhash import xxh3_64_intdigest

from heedful.preprocessing.utils.arrays import Array, blocks_of, index_type, random_bits

DEFAULT_VALID_SHARE = 0.05
DEFAULT_VALID_RECORDS = 2_000
_RECORDS_OF_ALL_CLASSES = 40  # to validate on, if all were as rare as the rarest


def text_key(text: str) -> int:
    """A hash that is equal for texts that differ only in white space or Unicode composition."""
    return xxh3_64_intdigest(unicodedata.normalize("NFC", " ".join(text.split())).encode())


def document_key(text: str) -> int:
    """As `text_key`, but it leaves spaces out altogether, which is much faster on long text."""
    return xxh3_64_intdigest(unicodedata.normalize("NFC", text).encode().translate(None, b" \t\n"))


def repeats(keys: Array) -> Array:
    """True where a key has occurred before."""
    repeated = np.zeros(len(keys), bool)
    for later, _ in _recurrences(keys):
        repeated[later] = True
    return repeated


def among(keys: Array, others: Array) -> Array:
    """`np.isin` for many keys and few others, in a fraction of its memory."""
    found, others = np.zeros(len(keys), bool), np.sort(others)
    for block in blocks_of(len(keys) if len(others) else 0):
        found[block] = others.take(np.searchsorted(others, keys[block]), mode="clip") == keys[block]
    return found


def validation_count(records: int, valid_size: float | None) -> int:
    """How many records `valid_size=` asks for: a share below 1, a count from 1 on."""
    if valid_size is None:
        return min(int(records * DEFAULT_VALID_SHARE), DEFAULT_VALID_RECORDS)
    return int(valid_size) if valid_size >= 1 else round(records * valid_size)


def fewest_to_validate(totals: Array) -> int:
    """The records that give even the rarest class enough, given how many each class has.

    The classes keep their shares, since a calibration is fitted on them. Among many classes each
    needs fewer, and no split can serve one with under ten records.
    """
    total = int(totals.sum())
    rarest = int(totals[totals >= 10].min(initial=total))
    wanted = math.ceil(_RECORDS_OF_ALL_CLASSES / len(totals) * total / rarest)
    return min(wanted, total // 5, 5 * DEFAULT_VALID_RECORDS)


def choose_groups(groups: Array, keys: Array, count: int, seed: int) -> Array:
    """True for at most `count` records, in whole `linked_groups`. The keys decide their order."""
    sizes = np.zeros_like(groups)
    for block in blocks_of(len(groups)):
        np.add.at(sizes, groups[block], sizes.dtype.type(1))
    candidates = (
        block.start + np.flatnonzero((sizes[block] > 0) & (sizes[block] <= count))
        for block in blocks_of(len(groups))
    )
    chosen = np.zeros(len(groups), bool)
    for group in draw(((each, keys[each]) for each in candidates), 4 * count, seed).tolist():
        if sizes[group] <= count:
            chosen[group] = True
            count -= sizes[group]
    return chosen[groups]


def draw(blocks: Iterable[tuple[Array, Array]], count: int, seed: int) -> Array:
    """The first `count` of many indices, in the random order that their keys and the seed give."""
    held = [(np.zeros(0, np.int64), np.zeros(0, np.uint64))]
    highest = np.uint64(2**64 - 1)

    def lowest() -> tuple[Array, Array]:
        indices, bits = map(np.concatenate, zip(*held, strict=True))
        order = np.argsort(bits, kind="stable")[:count]
        return indices[order], bits[order]

    for indices, keys in blocks if count else ():
        bits = random_bits(keys, seed)
        held.append((indices[bits <= highest], bits[bits <= highest]))
        if sum(len(each) for each, _ in held) > 2 * count:
            held = [lowest()]
            highest = held[0][1][-1]
    return lowest()[0]


def is_stratified(chosen: Array, classes: Array) -> bool:
    """Whether each class has its share of the chosen records, but for rounding, and has others."""
    totals = np.bincount(classes)
    taken = np.bincount(classes[chosen], minlength=len(totals))
    return bool(np.all((abs(taken - totals * chosen.sum() / len(chosen)) < 1) & (taken < totals)))


def choose_stratified(groups: Array, keys: Array, classes: Array, count: int, seed: int) -> Array:
    """As `choose_groups`, with each class's share as nearly as shared texts allow.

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


def linked_groups(keys: Iterable[Array], links: Iterable[tuple[Array, Array]] = ()) -> Array:
    """For each record, the first record that a chain of shared texts, or of `links`, ties it to.

    It holds one column of `keys` at a time.
    """
    parents = np.zeros(0, np.int32)  # a forest, in which each points to an earlier one or itself
    for column in keys:
        if not len(parents):
            parents = np.arange(len(column), dtype=index_type(len(column)))
        for one, other in _recurrences(column):
            _link(parents, one, other)
        del column
    for one, other in links:
        _link(parents, one, other)
    for block in blocks_of(len(parents)):
        _roots(parents, block)
    return parents


def _link(parents: Array, one: Array, other: Array) -> None:
    while len(one):
        one, other = _roots(parents, one), _roots(parents, other)
        apart = one != other
        one, other = np.maximum(one, other)[apart], np.minimum(one, other)[apart]
        np.minimum.at(parents, one, other)


def _roots(parents: Array, records: Array | slice) -> Array:
    """The records then point straight to them."""
    while not np.array_equal(found := parents[parents[records]], parents[records]):
        parents[records] = found
    return found


def _recurrences(keys: Array) -> Iterator[tuple[Array, Array]]:
    """In blocks: the records whose key has occurred before, and where it first did."""
    # An index takes the place of each key's low bits. Sorting that is many times faster than
    # `argsort`, and leaves only neighbours with the same high bits to be compared in full.
    low = np.uint64(2 ** len(keys).bit_length() - 1)
    packed = keys.astype(np.uint64)
    packed &= ~low
    for block in blocks_of(len(keys)):
        packed[block] |= np.arange(block.start, block.stop, dtype=np.uint64)
    packed.sort()
    start = 0
    for block in blocks_of(len(keys)):
        stop = int(np.searchsorted(packed, packed[block.stop - 1] | low, side="right"))
        run, start = packed[start:stop], stop
        alike = np.flatnonzero((run[1:] ^ run[:-1]) <= low)
        suspect = np.zeros(len(run), bool)
        suspect[alike] = suspect[alike + 1] = True
        records = (run[suspect] & low).astype(np.int64)
        _, first, inverse = np.unique(keys[records], return_index=True, return_inverse=True)
        firsts = records[first][inverse]
        yield records[records != firsts], firsts[records != firsts]
