"""Dropping the pairs that are no translations, below a score that the corpus itself decides."""

from functools import partial
from pathlib import Path

import numpy as np

from heedful.preprocessing.cleaning.alignment import Aligner, costs_of
from heedful.preprocessing.cleaning.selection import sample
from heedful.preprocessing.instances.pairs import SIDES
from heedful.preprocessing.stages.sampling import copied, read_copies
from heedful.preprocessing.storage.corpus import FATES, SCORED, TRAIN, Corpus, Dropped, Slice, only
from heedful.preprocessing.storage.draft import Draft
from heedful.preprocessing.storage.shards import Facts, Shard
from heedful.preprocessing.utils.arrays import Array, offsets_of

FEWEST_PAIRS = 2_000

_SAMPLE_PAIRS, _SAMPLE_CHARACTERS, _SAMPLE_COST = 60_000, 12_000_000, 800_000_000  # at most
_MOST_DECOYS = 3_000  # and a tenth of the sample
_MOST_MISALIGNED, _CLEAR = 0.6, 0.8  # see `threshold_of`
_THRESHOLDS = -2, 0  # at least and at most: other junk scores above most decoys
_SAMPLED = 255  # in place of a fate
_EDGES = np.arange(-15, 15.5, 0.5)  # of the histogram, whose outer bars hold all beyond them


def filter_pairs(draft: Draft, corpus: Corpus, seed: int) -> list[Shard]:
    """The shards hold what was dropped."""
    if np.count_nonzero(corpus.in_train) < FEWEST_PAIRS:
        return []
    share = min(_SAMPLE_PAIRS / len(corpus), _SAMPLE_CHARACTERS / corpus.characters)
    chosen = sample(corpus.in_train, share, seed)
    copies = copied(draft.shards, "filter-sample", corpus.slices(chosen))
    (model,) = draft.shards.run("filter-model", partial(_train, seed), [copies], "Aligning words")
    if (threshold := model.facts["threshold"]) is None:
        draft.notes.append("Not filtered: the words of the two sides explain too little.")
        return []
    starts = offsets_of(np.array([each.facts["records"] for each in copies])).tolist()
    jobs = [*zip(corpus.slices(np.where(chosen, _SAMPLED, corpus.fates)), starts, strict=False)]
    judge = partial(_judge, model.folder, threshold)
    judged = draft.shards.run("filter", judge, jobs, "Filtering")
    np.concatenate([each.array("fates", np.uint8) for each in judged], out=corpus.fates)
    if any(each.facts["dropped"] for each in judged):
        draft.revise("filtered")
    draft.figures["alignment"] = {
        "threshold": threshold,
        "edges": _EDGES.tolist(),
        "counts": np.sum([each.facts["counts"] for each in judged], axis=0).tolist(),
    }
    return judged


def threshold_of(scores: Array, decoys: Array) -> float | None:
    """The score that makes the fewest mistakes, given those of pairs known to be misaligned.

    Hardly a sound pair scores below the middle decoy, so the pairs there are half of the misaligned
    ones. None if most would be that, or if the others do not stand clear of the decoys.
    """
    decoys = np.sort(decoys)
    of_decoys = np.searchsorted(decoys, decoys, "right") / len(decoys)  # the share up to each
    of_pairs = np.searchsorted(np.sort(scores), decoys, "right") / len(scores)
    misaligned = of_pairs[len(decoys) // 2] / of_decoys[len(decoys) // 2]
    found = misaligned * of_decoys
    lost = of_pairs - found
    if misaligned > _MOST_MISALIGNED or lost[len(lost) * 19 // 20] > (1 - _CLEAR) * (
        1 - misaligned
    ):
        return None
    return round(float(decoys[np.argmax(found - lost)].clip(*_THRESHOLDS)), 2)


def _train(seed: int, folder: Path, copies: list[Shard]) -> Facts:
    """Some pairs become decoys, with another's target of like length. They are trained on too."""
    pairs = list(read_copies(copies))
    order = np.random.default_rng(seed).permutation(len(pairs))
    rows = order[costs_of(pairs)[order].cumsum() <= _SAMPLE_COST]
    if len(rows) < FEWEST_PAIRS:
        return {"threshold": None}
    count = min(_MOST_DECOYS, len(rows) // 10)
    ranked = sorted((pairs[row] for row in rows[:count]), key=lambda pair: len(pair[1]))
    decoys = [(pair[0], ranked[at - 1][1]) for at, pair in enumerate(ranked)]
    aligner, found = Aligner.trained([*decoys, *(pairs[row] for row in rows[count:])])
    verdicts, others = np.empty((len(pairs), 2)), np.append(order[:count], order[len(rows) :])
    verdicts[rows], verdicts[others] = found, aligner.verdicts([pairs[row] for row in others])
    for name, array in (aligner._asdict() | {"verdicts": verdicts}).items():
        np.save(folder / name, array)
    return {"threshold": threshold_of(found[count:, 0], found[:count, 0])}


def _judge(model: Path, threshold: float, folder: Path, job: tuple[Slice, int]) -> Facts:
    """The pairs of the sample have their verdicts, from `start` on."""
    slice_, start = job
    arrays = {file.stem: np.asarray(np.load(file, "r")) for file in model.glob("*.npy")}
    chunks = list(slice_.chunks())
    pairs = [pair for chunk, _ in chunks for pair in chunk]
    fates = np.concatenate([marks for _, marks in chunks])
    verdicts, is_sampled = np.zeros((len(pairs), 2)), fates == _SAMPLED
    verdicts[is_sampled] = arrays.pop("verdicts")[start : start + is_sampled.sum()]
    verdicts[fates == TRAIN] = Aligner(**arrays).verdicts(only(pairs, fates == TRAIN))
    fates[is_sampled] = TRAIN
    scores, is_foreign = verdicts[:, 0].round(2), verdicts[:, 1] > 0
    counts = np.histogram(scores[fates == TRAIN].clip(_EDGES[0], _EDGES[-1]), _EDGES)[0]
    with Dropped(folder, SIDES) as dropped:
        for reason, is_bad in zip(SCORED, (is_foreign, scores < threshold), strict=True):
            dropped.add(reason, pairs, is_bad & (fates == TRAIN), score=scores)
            fates[is_bad & (fates == TRAIN)] = FATES.index(reason)
    (folder / "fates").write_bytes(fates.data)
    return {"dropped": dropped.counts, "counts": counts.tolist()}
