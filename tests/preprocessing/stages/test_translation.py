import json
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.stages.translation import TranslationStage

LETTERS = st.characters(categories=["L", "M", "N", "P", "S"])
SIDE = st.text(LETTERS | st.just(" "), max_size=10) | st.sampled_from(["a", "b", "<end>", "▁a"])


def tidy(text):
    return unicodedata.normalize("NFC", " ".join(text.split()))


def decoded(folder, split):
    indices = range(len(split))
    sources, targets = split.values("source", indices), split.values("target", indices)
    decode = folder.vocabulary.decode, folder.target_vocabulary.decode
    return [(decode[0](a), decode[1](b)) for a, b in zip(sources, targets, strict=True)]


@pytest.fixture
def pairs(write, prepared):
    def pairs(rows, **options):
        source = write("a.en", "".join(f"{left}\n" for left, _ in rows))
        target = write("a.de", "".join(f"{right}\n" for _, right in rows))
        return prepared(TranslationStage, source=source, target=target, **options)

    return pairs


@given(rows=st.lists(st.tuples(SIDE, SIDE), max_size=12), joint=st.booleans())
def test_each_clean_pair_is_stored_once_tagged_and_without_loss(pairs, records, rows, joint):
    rows = [("first", "erste"), *rows]
    folder = pairs(rows, joint_vocabulary=joint, max_ratio=None)
    tidied = dict.fromkeys((tidy(left), tidy(right)) for left, right in rows)
    expected = [(left, right) for left, right in tidied if left and right and left != right]
    assert decoded(folder, folder.train) == expected
    assert folder.report["rows_read"] == len(rows)
    assert folder.report["rows_dropped"] == len(rows) - len(expected)
    for record, length in zip(records(folder), folder.train.lengths, strict=True):
        assert length == len(record["target"]) - 1
        for first, *middle, last in record.values():
            assert (first, last) == ("<start>", "<end>")
            assert not {"<start>", "<end>", "<pad>", "<unk>"} & set(middle)


def test_lines_are_paired_before_blank_ones_are_dropped(pairs):
    folder = pairs([("a", "x"), ("", "y"), ("c", " ")])
    assert decoded(folder, folder.train) == [("a", "x")]
    with pytest.raises(InputError, match=r"Nothing of .*a\.en is left.*2 blank"):
        pairs([("", "y"), ("c", " ")])


def test_every_dropped_pair_is_written_out_with_its_reason_file_and_line(pairs, write, dropped):
    rows = {
        None: ("a b", "x y"),
        "blank": ("a", ""),
        "copy_of_source": ("a a", "a  a"),
        "duplicate": (" a b", "x y"),
        "in_test_set": ("b a", "y x"),
        "in_validation": ("b", "x"),
        "too_long": ("a " * 19, "x " * 19),
        "length_ratio": ("a", "x " * 14),
    }
    valid = write("valid.tsv", "b\ty\n")
    folder = pairs(rows.values(), valid_input=valid, exclude=write("test", "b a"), max_length=20)
    found = {e["reason"]: (e["line"], e["source"], e["target"]) for e in dropped(folder)}
    assert found == {why: (n, *row) for n, (why, row) in enumerate(rows.items(), 1) if why}
    assert {entry["file"] for entry in dropped(folder)} == {folder.settings["source"]}
    assert folder.report["dropped"] == dict.fromkeys(found, 1)
    assert (folder.report["rows_read"], folder.report["rows_kept"]) == (9, 2)


@pytest.mark.parametrize(
    "name, content",
    [("t.de", "y\n"), ("t.tsv", "b\tz\n"), ("t.csv", "b,z\n"), ("t.jsonl", json.dumps(["b", "z"]))],
)
def test_a_test_set_is_excluded_in_any_format(pairs, write, name, content):
    folder = pairs([("a", "x"), ("b", "y")], exclude=write(name, content))
    assert decoded(folder, folder.train) == [("a", "x")]


def test_a_given_validation_file_keeps_every_pair_and_its_raw_text(pairs, write):
    valid = write("valid.tsv", "b\tZoë's\nb\tZoë's\nb\t\n" + "a " * 30 + "\tx\n")
    folder = pairs([("a", "x")], valid_input=valid, max_length=20)
    assert folder.valid.values("target_text", range(4)) == ["Zoë's", "Zoë's", "", "x"]
    assert len(folder.valid.values("source", [3])[0]) == 20
    assert folder.report["changed"] == {"validation_pairs_cut": 1}


def test_no_text_is_on_both_sides_of_the_split(pairs):
    # Chains of six pairs, in which each shares a side with the next.
    rows = [(f"source {n // 2}", f"target {n // 6} {(n + 1) // 2}") for n in range(900)]
    folder = pairs(rows)
    train, valid = decoded(folder, folder.train), decoded(folder, folder.valid)
    assert sorted(train + valid) == sorted(set(rows))
    assert 0.04 < len(valid) / len(set(rows)) <= 0.05
    for side in (0, 1):
        assert not {pair[side] for pair in train} & {pair[side] for pair in valid}


def test_where_targets_tie_all_pairs_together_sources_alone_are_kept_apart(pairs):
    folder = pairs([(f"source {n // 2}", f"target {n % 2}") for n in range(200)])
    train, valid = (dict(decoded(folder, split)) for split in (folder.train, folder.valid))
    assert len(valid) == 5
    assert not train.keys() & valid.keys()


def test_a_tiny_corpus_gets_a_warning_and_no_split(pairs, caplog):
    assert pairs([("a", "x"), ("b", "y")]).valid is None
    assert "too small to split" in caplog.text


def test_word_level_keeps_words_whole(pairs, records):
    (record,) = records(pairs([("Good day.", "Guten Tag.")], level="word"))
    assert record["source"] == ["<start>", "▁Good", "▁day", ".", "<end>"]


@pytest.mark.parametrize(
    "rows, options, message",
    [
        ([], {}, r"a\.en is empty"),
        ([("a" * 100_001, "x")], {}, r"a\.en, line 1: .* limit of 100,000"),
        ([("a", "x")], {"valid_size": 1}, "asks for 1 of 1 pairs"),
        ([("a", "x")], {"level": "letter"}, "level=letter is unknown"),
        ([("a", "x")], {"format": "xml"}, "format=xml is unknown"),
        ([("a", "x")], {"max_length": 2}, "max_length=2 must be between"),
        ([("a", "x")], {"input": "a.tsv"}, "Give either source=FILE"),
    ],
    ids=range(7),
)
def test_bad_input_gets_a_message_and_leaves_nothing(pairs, tmp_path, rows, options, message):
    with pytest.raises(InputError, match=message):
        pairs(rows, **options)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.de", "a.en"]


def test_text_that_moses_escaped_gets_a_warning(write, prepared, caplog):
    prepared(TranslationStage, input=write("a.tsv", "It's so\tC'est ça\n"), valid_size=0)
    assert not caplog.text
    prepared(TranslationStage, input=write("a.tsv", "It &apos;s so\tC&apos; est\n"), valid_size=0)
    assert "a.tsv are tokenised and escaped" in caplog.text


@pytest.mark.parametrize("name, content", [("a.po", ""), ("a.tmx", "<tmx><body/></tmx>")])
def test_an_empty_memory_gets_a_message(write, prepared, name, content):
    with pytest.raises(InputError, match="is empty"):
        prepared(TranslationStage, input=write(name, content))
