import json
import os
import sys
from contextlib import closing

import pytest

from heedful.preprocessing.engines.base import Engine
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.prepare import prepare
from heedful.preprocessing.stages.classification import ClassificationStage
from heedful.preprocessing.stages.translation import TranslationStage


@pytest.fixture(autouse=True)
def in_the_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_summary_and_manifest_say_what_was_read(write, tmp_path):
    write("a.csv", "No,English,German\n1,Good day,Guten Tag\n2,No,Nein\n")
    write("b.jsonl", '{"de": "Ja", "en": "Yes"}\n{"de": "Ei", "en": "Egg"}\n')
    summary = prepare(TranslationStage(input="a.csv", valid_input="b.jsonl", out="out"))
    assert "Read (csv, source_column=English, target_column=German, en to de): a.csv" in summary
    assert "Read (jsonl, source_column=en, target_column=de, en to de): b.jsonl" in summary
    assert "First record: source 'Good day'; target 'Guten Tag'" in summary
    manifest = json.loads((tmp_path / "out/manifest.json").read_text())
    assert manifest["settings"]["source_column"] == "English"
    assert [group["files"] for group in manifest["files"]] == [[["a.csv"]], [["b.jsonl"]]]


def test_the_summary_names_the_files_that_were_paired(write):
    for name in "news.en", "news.extra.en", "news.fr", "news.extra.fr":
        write(name, name)
    summary = prepare(TranslationStage(source="*.en", target="*.fr", out="out"))
    assert "en to fr): news.en with news.fr, news.extra.en with news.extra.fr" in summary


def test_columns_and_labels_reach_terminal_and_page_as_text(write, tmp_path):
    write("a.csv", "<script>,label\n<script>\x1b[2J,\x1b]0;X\x07\nb,c\n")
    summary = prepare(ClassificationStage(input="a.csv", text="<script>", label="1", out="out"))
    page = (tmp_path / "out/report.html").read_text("utf-8")
    assert r"Classes: \x1b]0;X\x07 (1)" in summary and "text=&lt;script&gt;" in page
    assert "\x1b" not in summary + page and page.count("<script>") == 1  # our own


def test_a_worker_that_is_killed_gets_a_message():
    engine = ClassificationStage(workers=2).engine([])
    with closing(engine), pytest.raises(InputError, match=r"ended early.*workers=1"):
        list(engine.map(os._exit, [1, 1, 1]))


def test_beside_torch_it_takes_more_text_to_start_workers(tmp_path, monkeypatch):
    (file := tmp_path / "rows.tsv").write_text("x" * 9_000_000)
    monkeypatch.setattr("heedful.preprocessing.stages.base.available_cores", lambda: 2)
    monkeypatch.setitem(sys.modules, "torch", None)
    assert type(ClassificationStage().engine([file])) is Engine
    monkeypatch.delitem(sys.modules, "torch")
    assert type(ClassificationStage().engine([file])) is not Engine
