"""The benchmark of the filter, on a synthetic corpus that is just large enough to be judged."""

import json
from pathlib import Path
from random import Random


def test_each_trial_counts_what_the_filter_dropped(module, printed, monkeypatch):
    monkeypatch.setattr("heedful.preprocessing.stages.filtering.FEWEST_PAIRS", 300)
    random = Random(0)
    rows = [random.sample(range(60), 8) for _ in range(402)]
    sources, targets = ([" ".join(f"{x}{n}" for n in row) for row in rows] for x in "ab")
    Path("a").write_text("\n".join(sources[2:]))
    Path("b").write_text("\n".join(targets[2:]))
    Path("judged").write_text(
        f"u\tu\t{sources[0]}\t{targets[0]}\t1\tV\nu\tu\t{sources[1]}\t{sources[0]}\t1\tL\n"
    )
    main, common = module("pair_filter").main, ("level=word", "--out", "out")
    found, _, lost = printed(main, "noisy", "a", "b", *common)
    rows = map(json.loads, Path("out/filtered/dropped.jsonl").read_text().splitlines())
    are_wrong = [row["source"].replace("a", "b") != row["target"] for row in rows]
    assert any(are_wrong) and found == f"Found {sum(are_wrong) / 80:.2%} of 80 wrong pairs"
    assert lost == f"Lost {are_wrong.count(False) / 320:.2%} of 320 sound pairs"
    by_verdict = printed(main, "judged", "a", "b", "--judged", "judged", *common)
    assert by_verdict[:2] == ["V: 0 of 1 dropped", "L: 1 of 1 dropped"]
    assert printed(main, "clean", "source=a", "target=b", *common)[0].startswith("Lost 0 of 400")
