"""The benchmarks of translation."""

import gzip
import re
import sys
from itertools import islice

import pytest

from heedful.pipeline.demo.grammar import pairs

SCORES = {"bleu", "chrf", "bleu_interval"}


def test_a_command_gets_a_process_and_gives_its_output(module):
    del sys.modules["common"]  # whose commands run in this process
    assert "heedful train" in module("common").heedful("train", "--help")


@pytest.mark.parametrize("name", ["multi30k_gru", "iwslt", "tatoeba_spa"])
def test_a_run_is_prepared_trained_and_scored(heedful, module, printed, data, name):
    quality = module("translation_quality", TATOEBA_TEST_PAIRS=4)
    small = heedful.small("gru" if name.endswith("gru") else "transformer")
    run = quality.RUNS[name]
    quality.RUNS[name] = run._replace(train=" ".join([run.train, *small, "trainer.max_steps=1"]))
    (figures,) = printed(quality.main, data, "work", name)
    assert figures["run"] == name and figures["valid"]["steps"] == 1
    assert figures["test"].keys() >= SCORES and "processor_seconds" in figures
    assert ("tok:none" in figures["test"]["signature"]) == (name == "iwslt")
    assert ("moses_lowercased_bleu" in figures) == (name == "multi30k_gru")


def test_the_settings_of_every_run_are_known(heedful, module, pair_data):
    for run in module("translation_quality").RUNS.values():
        recipe = [f"experiment={run.experiment}"] if run.experiment else []
        settings = f"data={pair_data}", "out=run", *recipe, *run.train.split()
        assert "max_epochs: " in heedful("train", *settings, "--cfg", "job")


def test_adapting_scores_both_kinds_of_text(module, printed, data, trained):
    rows = [f"a\tb\t{one}\t{other}\t0.5\tV\n" for one, other in islice(pairs(seed=6), 12)]
    (data / "paracrawl-judged").mkdir(exist_ok=True)
    (data / "paracrawl-judged/v6.sorted.en-de.gz").write_bytes(
        gzip.compress("".join(rows).encode())
    )
    main = module("adapting", PARTS={"": slice(9), "valid_": slice(9, 12)}).main
    brief = "--train", "trainer.max_steps=1 batch_tokens=100"
    before, run, bare = printed(main, data, "work", trained("transformer"), *brief)
    assert list(before) == ["model", "old_bleu"] and run["steps"] == bare["steps"] == 1
    assert run["new_loss"][0] == bare["new_loss"][0]


@pytest.mark.parametrize("language", ["de", "spa"])
def test_a_small_corpus_is_trained_and_scored(heedful, module, printed, data, language):
    main = module("small_corpora", VALID_PAIRS=1, HELD_OUT=2).main
    brief = " ".join([*heedful.small("transformer"), "trainer.max_steps=1"])
    (figures,) = printed(main, data, "work", language, 9, "--train", brief)
    assert figures["steps"] == 1 and figures.keys() >= {"bleu", "processor_seconds"}
    assert figures["test"].keys() >= SCORES


def test_whole_texts_prints_each_row_of_its_table(module, printed, trained, tmp_path):
    sides = {"en": "Two dogs see my cat.\nThe dog sees.", "de": "Zwei Hunde.\nDer Hund sieht."}
    for language, text in sides.items():
        (tmp_path / f"val.{language}.gz").write_bytes(gzip.compress(text.encode()))
    main = module("whole_texts", ROUNDS=1).main
    header, _, *lines = printed(main, tmp_path, trained("transformer"), "--split", "val")
    rows = {name: cells for name, *cells in (line[2:-2].split(" | ") for line in lines)}
    assert len(rows) == 18 and header.count("|") == 5
    for cells in rows.values():
        assert len(cells) == 3 and re.fullmatch(r"\d+ of \d+|\d+\.\d+( \(.+\))?", cells[1])
    assert rows["No letters, copied"][1] == "100 of 100"
    assert rows["Spans, there once and well nested"][1] == "2 of 2"


def test_documents_score_as_plain_lines_do(module, printed, trained, tmp_path):
    for language, lines in zip(
        ("en", "de"), zip(*islice(pairs(seed=6), 40), strict=True), strict=True
    ):
        for split in "train", "val":
            (tmp_path / f"{split}.{language}.gz").write_bytes(
                gzip.compress("\n".join(lines).encode())
            )
    main, settings = module("documents").main, ("--split", "val", "--lines", 3)
    _, _, *lines = printed(main, tmp_path, trained("transformer"), *settings)
    cells = [line[2:-2].split(" | ")[1].split("; ") for line in lines]
    assert len(cells) == 17 and len({bleu for bleu, _ in cells[:13]}) == 1
    assert re.fullmatch(r"(\d+) of \1", cells[-1][0])


def test_the_cost_of_a_page(module, printed, data):
    files = (f"{key}={data}/multi30k/val.de.gz" for key in ("hypotheses", "target"))
    (figures,) = printed(module("report_cost").main, "--records=30", *files)
    assert list(figures) == ["scoring_seconds", "page_seconds", "added_percent", "page_mb"]
    assert figures["page_mb"] > 0
