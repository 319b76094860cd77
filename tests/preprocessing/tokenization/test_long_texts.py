import json
import re
from random import Random
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from heedful.preprocessing.stages.classification import ClassificationStage
from heedful.preprocessing.stages.multilabel import MultiLabelStage
from heedful.preprocessing.stages.tagging import TaggingStage
from heedful.preprocessing.tokenization import offsets
from heedful.preprocessing.tokenization.importing import import_vocabularies
from heedful.preprocessing.tokenization.template import BERT_SPECIALS
from heedful.preprocessing.tokenization.windows import encode_starts, text_windows


@pytest.fixture
def entries(bert_entries):
    return bert_entries("a", "##a", "b", "##b", "ab", "你")


def test_reading_only_the_start_gives_the_record_of_the_whole(entries):
    vocabulary, random = import_vocabularies(entries)[0], Random(0)
    parts = ["a ", "ab ", "abba", "你", " " * 300, "\u200b" * 90, "b" * 99, "b" * 400 + " "]
    for _ in range(60):
        kinds = random.sample(parts, 3)
        sizes = random.choices([2, 40, 400], k=random.choice([1, 2]))
        texts = ["".join(random.choices(kinds, k=size))[:20_000] for size in sizes]
        ((found, is_all),) = encode_starts(vocabulary, [texts], 16)
        whole = vocabulary.encode(texts)
        assert vocabulary.template.fit(found, 16) == vocabulary.template.fit(whole, 16)
        assert found == whole or not is_all


def test_the_rest_of_a_long_text_is_never_encoded(entries, monkeypatch):
    vocabulary, seen = import_vocabularies(entries)[0], []
    encode = vocabulary.encode
    monkeypatch.setattr(vocabulary, "encode", lambda texts: seen.extend(texts) or encode(texts))
    encode_starts(vocabulary, [["ab " * 1_000_000], ["a b", "你" * 1_000_000]], 128)
    assert sum(map(len, seen)) < 4_000


@given(st.lists(st.integers(0, 300), min_size=1, max_size=2), st.integers(5, 200))
def test_windows_fit_and_hold_every_word_in_order(sizes, max_length):
    texts = [[f"{side}{n}" for n in range(size)] for side, size in zip("ab", sizes, strict=False)]
    template = BERT_SPECIALS.template
    by_words = SimpleNamespace(template=template, encode=lambda each: [x.split() for x in each])
    (windows,) = text_windows(by_words, [list(map(" ".join, texts))], max_length)
    assert max(map(len, windows)) <= max_length
    assert (windows == [template.frame(*texts)]) == (len(template.frame(*texts)) <= max_length)
    for side, words in zip("ab", texts, strict=False):
        assert list(dict.fromkeys(x for each in windows for x in each if x[0] == side)) == words
    apart = [id_ for window in windows for id_ in template.segment_ids(window)]
    assert template.segment_ids([word for window in windows for word in window]) == apart


@pytest.mark.parametrize("stage", [ClassificationStage, MultiLabelStage])
def test_a_text_too_long_for_one_pass_gives_several_records(
    stage, entries, write, prepared, records
):
    path = write("a.tsv", f"text\tlabel\n{'abba ' * 25_000}你\tx\nab\ty\n")
    folder = prepared(
        stage, input=path, valid_size=0, text="text", label="label", vocabulary=entries
    )
    *long, _ = (record["tokens"] for record in records(folder))
    assert len(long) > 1 and max(map(len, long)) <= 8_192
    assert sum(tokens.count("你") for tokens in long) == 1
    assert not any("a" in tokens or "b" in tokens for tokens in long)  # no word was cut in two
    assert folder.report["changed"] == {"texts_read_in_windows": 1}


@pytest.mark.parametrize("stage", [ClassificationStage, MultiLabelStage])
def test_without_windows_a_long_text_is_cut_and_counted(stage, entries, write, prepared, records):
    path = write("a.tsv", f"text\tlabel\nb {'a ' * 500_000}\tx\nab\ty\n")
    settings = {"text": "text", "label": "label", "vocabulary": entries, "max_length": 6}
    folder = prepared(stage, input=path, valid_input=path, windows=False, **settings)
    assert records(folder)[0]["tokens"] == ["[CLS]", "b", "a", "a", "a", "[SEP]"]
    assert folder.report["changed"] == {"records_cut_to_max_length": 1}
    assert len(records(folder, "valid")[0]["texts"][0]) == 100_000


@pytest.mark.parametrize("as_spans", [True, False])
def test_a_long_text_to_tag_keeps_every_word(as_spans, entries, write, prepared):
    words = ["ab" * 5] * 10_000 + ["b"]
    text = " ".join(words)
    row = {"text": text, "spans": [[len(text) - 1, len(text), "X"]]}
    if not as_spans:
        row = {"word_column": words, "tag_column": ["O"] * 10_000 + ["B-X"]}
    path = write("a.jsonl", (json.dumps(row) + "\n") * 2)
    columns = {key: key for key in row}
    folder = prepared(TaggingStage, input=path, valid_size=0, vocabulary=entries, **columns)
    windows = folder.train.values("tags", range(len(folder.train)))
    tags = [folder.info["labels"][number] for window in windows for number in window]
    assert tags[:10_001] == ["O"] * 10_000 + ["B-X"]


def test_a_text_that_is_split_in_parts_has_the_words_of_the_whole(bert_entries, monkeypatch):
    vocabulary, text = import_vocabularies(bert_entries("a"))[0], "Zoe\u0308 won,\n again.  " * 9
    whole = offsets.words_of(vocabulary, text)
    monkeypatch.setattr(offsets, "_PART", re.compile(r"(?s).{1,7}\S{0,9}"))
    assert offsets.words_of(vocabulary, text) == whole and len(whole) == 45
