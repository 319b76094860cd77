"""What the labelled tasks share: the length, and what stays out of the training split."""

import json
from collections import Counter
from pathlib import Path
from random import Random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from heedful.preprocessing.cleaning.overlap import overlapping
from heedful.preprocessing.cleaning.selection import text_key
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.prepare import prepare
from heedful.preprocessing.stages.classification import ClassificationStage, Labelled
from heedful.preprocessing.stages.squad import Answered, SquadStage
from heedful.preprocessing.stages.tagging import Tagged, TaggingStage
from heedful.preprocessing.storage.prepared import PreparedFolder

COLUMNS = {"text": "text", "label": "label"}


@pytest.fixture
def table(write):
    def table(rows, name="train.tsv", header="text\tlabel"):
        return write(name, "\n".join([header, *("\t".join(map(str, row)) for row in rows)]))

    return table


@pytest.fixture
def classified(table, prepared, bert_entries):
    def classified(rows, valid=None, header="text\tlabel", **options):
        options |= {"input": table(rows, header=header), **COLUMNS}
        options |= {"valid_input": table(valid, "valid.tsv", header)} if valid else {}
        options |= {"text_pair": "pair"} if "pair" in header else {}
        return prepared(ClassificationStage, vocabulary=bert_entries(*"abcdef,!"), **options)

    return classified


def sentences(count, words=12):
    """No two share four words in a row."""
    return [" ".join(f"w{n}x{at}" for at in range(words)) for n in range(count)]


def are_linked(one, other):
    keys = np.array([text_key(one), text_key(other)], np.uint64)
    return overlapping([one], [other], keys)[1] == 0


@pytest.mark.parametrize(
    "words, config, expected",
    [
        (126, None, 128),
        (127, None, 256),
        (900, None, 512),
        (3, {"model_type": "bert", "max_position_embeddings": 64}, 64),
        (900, {"model_type": "roberta", "max_position_embeddings": 513}, 512),  # [PAD] is 0
        (900, {"model_type": "modernbert", "max_position_embeddings": 8192}, 1024),
        (5000, {"model_type": "modernbert", "max_position_embeddings": 8192}, 2048),
    ],
)
def test_max_length_follows_the_data_up_to_the_positions(
    table, write, prepared, bert_entries, words, config, expected
):
    vocabulary = bert_entries("a", "b")
    if config:
        vocabulary = str(Path(write("config.json", json.dumps(config))).parent)
    file = table([("a " * words, "x"), ("b", "y")])
    folder = prepared(ClassificationStage, input=file, vocabulary=vocabulary, **COLUMNS)
    assert folder.settings["max_length"] == expected


def test_a_length_that_was_typed_is_not_taken_for_the_default(table, tmp_path):
    settings = {"input": table([("a " * 200, "x"), ("b", "y")]), **COLUMNS}
    chosen, typed = (settings | {"out": str(tmp_path / name)} for name in "ab")
    prepare(ClassificationStage(**chosen))
    for length in 0, 256:
        assert "up to date" in prepare(ClassificationStage(**chosen, max_length=length))
    prepare(ClassificationStage(**typed, max_length=128))
    with pytest.raises(InputError, match="changed: max_length"):
        prepare(ClassificationStage(**typed))


def test_a_folder_knows_the_checkpoint_of_its_vocabulary_from_anywhere(
    table, write, prepared, bert_entries, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    settings = {"input": table([("a", "x"), ("b", "y")]), **COLUMNS}
    file = bert_entries("a", "b")
    write("config.json", '{"model_type": "bert"}')
    assert prepared(ClassificationStage, vocabulary=".", **settings).checkpoint is None
    write("model.safetensors", "")
    assert prepared(ClassificationStage, vocabulary=".", **settings).checkpoint == str(tmp_path)
    assert prepared(ClassificationStage, vocabulary=file, **settings).checkpoint is None


def test_another_bert_with_the_same_vocabulary_is_not_up_to_date(table, bert_entries, tmp_path):
    settings = {"input": table([("a", "x"), ("b", "y")]), "out": str(tmp_path / "data"), **COLUMNS}
    entries, fingerprints = Path(bert_entries("a", "b")), set()
    for name in "first", "second":
        (folder := tmp_path / name).mkdir()
        (folder / "vocab.txt").write_bytes(entries.read_bytes())
        (folder / "config.json").write_text('{"model_type": "bert"}')
        (folder / "model.safetensors").touch()
        stage = ClassificationStage(vocabulary=str(folder), **settings)
        assert "up to date" not in prepare(stage) and "up to date" in prepare(stage)
        data = PreparedFolder.open(tmp_path / "data")
        assert data.checkpoint == str(folder)
        fingerprints.add(data.fingerprint)
    assert len(fingerprints) == 1


def test_a_class_that_cannot_lose_its_rows_does_not_outweigh_the_others(classified, caplog):
    rows = [(text, "abc"[n % 3]) for n, text in enumerate(sentences(9))]
    folder = classified(rows * 5, valid=rows[2:])
    assert len(folder.train) == 45 and "or nearly all" in caplog.text


def test_classes_are_counted_without_the_dropped_rows(classified, table, caplog):
    rows = list(zip(sentences(9), "aaaabbbbc", strict=True))
    folder = classified(rows, exclude=table(rows[6:], "test.tsv"))
    assert folder.info["label_counts"] == [4, 2, 0] and "left to train on of: c." in caplog.text


LONG = "the parcel that I ordered in March came late and the box was open and wet on one side"
CHINESE = "这家餐厅的服务态度非常好而且上菜速度也很快下次还会再来"


@pytest.mark.parametrize(
    "one, other, expected",
    [
        ("Don't go!", "do n't  GO", True),
        ("cafe\u0301", "Café.", True),
        ("good 🙂", "good 🙁", False),
        (":)", ":(", False),
        ("came late and the box", LONG, True),
        ("came late and the", LONG, False),
        (LONG.replace("March", "May"), LONG, True),
        ("the parcel that I ordered was fine, and I am glad of it", LONG, False),
        (CHINESE[3:-3], CHINESE, True),
        (CHINESE[:6], CHINESE, False),
        ("", "\ud7ff", False),
    ],
)
def test_what_counts_as_overlap(one, other, expected):
    assert are_linked(one, other) == are_linked(other, one) == expected


@given(st.lists(st.lists(st.sampled_from(["a", "b"]), max_size=9), min_size=1, max_size=9))
def test_overlap_is_what_sets_of_shingles_give(rows):
    texts = [" ".join(row) for row in rows]
    shingles = [[tuple(row[at : at + 4]) for at in range(len(row) - 3)] for row in rows]
    expected = list(range(len(rows)))
    for _ in rows:
        for one, other in np.ndindex(len(rows), len(rows)):
            fewest = min(len(shingles[one]), len(shingles[other]))
            shared = len(set(shingles[one]) & set(shingles[other]))
            if texts[one] == texts[other] or (fewest > 1 and shared >= 0.75 * fewest):
                expected[one] = min(expected[one], expected[other])
    keys = np.array(list(map(text_key, texts)), np.uint64)
    assert overlapping(texts, (), keys).tolist() == expected


@pytest.mark.parametrize("is_large", [False, True])
def test_no_part_of_a_validation_text_is_trained_on(
    classified, records, dropped, monkeypatch, is_large
):
    monkeypatch.setattr("heedful.preprocessing.cleaning.overlap._CHUNK_CHARACTERS", 500)
    if is_large:
        monkeypatch.setattr("heedful.preprocessing.stages.holdout._COMPARED_CHARACTERS", 0)
    wholes = sentences(60)
    texts = wholes + [" ".join(text.split()[3:9]).upper() for text in wholes]
    folder = classified([(text, n % 2) for n, text in enumerate(texts)], valid_size=20)
    valid = {record["texts"][0] for record in records(folder, "valid")}
    trained = set(texts) - valid - {row["texts"][0] for row in dropped(folder)}
    assert len(valid) == 20 and len(trained) == len(folder.train)
    assert not any(a.lower() in b or b.lower() in a for a in valid for b in trained)
    assert len(trained) == 100 or is_large


def test_given_rows_leave_training_but_not_a_common_phrase_or_a_template(classified, dropped):
    footer = " ".join(f"legal{n}" for n in range(40))
    rows = [(f"{text} {footer}", n % 2) for n, text in enumerate(sentences(30, 3))]
    rows += [("Thanks", 1)] * 5 + [("Not bad!", 1), (f"{LONG}, sadly", 0), ("only one", 2)]
    valid = [(f"new {footer}", 0), ("thanks", 1), ("not bad", 1), (LONG, 0), ("only one", 2)]
    folder = classified(rows, valid)
    found = [(row["reason"], row["line"]) for row in dropped(folder)]
    assert found == [("in_validation", 37), ("in_validation", 38)]
    assert (folder.report["rows_read"], folder.report["rows_kept"]) == (43, 41)
    assert "Validation records whose text is also trained on: 2" in folder.report["notes"]


def test_data_that_is_its_own_validation_is_kept_with_a_warning(classified, caplog):
    rows = [("a", 0), ("b", 1)] * 5 + [(LONG, 0)]
    assert len(classified(rows, rows).train) == 11
    assert "All training text is also in the validation data" in caplog.text


def test_a_pair_leaves_only_if_both_of_its_texts_are_given_away(classified, dropped):
    rows = [(LONG, "a", 0), (LONG, "b", 1), ("A.", LONG, 0), ("c", "a", 0)]
    folder = classified(rows, [(LONG, "a", 0)], header="text\tpair\tlabel")
    assert [row["line"] for row in dropped(folder)] == [2, 4]


@pytest.mark.parametrize("name, header", [("test.tsv", "id\ttext\n"), ("test.txt", "")])
def test_a_test_set_needs_no_labels_and_stays_out_of_both_splits(
    classified, write, records, dropped, name, header
):
    texts = sentences(40)
    start = "7\t" if header else ""
    test = write(name, header + "".join(f"{start}{text}\n" for text in texts[:30]))
    folder = classified([(x, n % 2) for n, x in enumerate(texts)], exclude=test, valid_size=4)
    assert [row["texts"][0] for row in dropped(folder)] == texts[:30]
    assert folder.report["dropped"] == {"in_test_set": 30}
    assert {each["texts"][0] for each in records(folder, "valid")} < set(texts[30:])
    assert (len(folder.train), len(folder.valid)) == (6, 4)


@pytest.mark.parametrize("authors", [2, 5, 40])
def test_a_group_stays_on_one_side_even_if_all_share_a_text(classified, records, authors):
    rows = [(f"t{n}", n // authors % 2, f"by{n % authors}") for n in range(200)]
    rows += [("thanks", 0, f"by{n}") for n in range(authors)]
    folder = classified(rows, header="text\tlabel\tauthor", group="author")
    valid = [each["texts"][0] for each in records(folder, "valid")]
    numbers = {int(text[1:]) for text in valid if text != "thanks"}
    chosen = {number % authors for number in numbers}
    assert numbers == {n for n in range(200) if n % authors in chosen}
    assert 20 <= len(valid) <= 101


def test_groups_of_given_validation_rows_leave_training(classified, dropped):
    rows = [("a", 0, "x"), ("b", 1, "y"), ("c", 0, "y"), ("d", 1, "z"), ("e", 0, "")]
    options = {"header": "text\tlabel\tauthor", "group": "author"}
    folder = classified(rows, [("f", 0, "y"), ("g", 1, "")], **options)
    assert [row["texts"] for row in dropped(folder)] == [["b"], ["c"]]
    with pytest.raises(InputError, match="All rows have the same 'author'"):
        classified([(n, n % 2, "x") for n in range(30)], **options)


@pytest.mark.parametrize(
    "common, rare, expected",
    [(1800, 200, (180, 20)), (450, 50, (90, 10)), (1000, 1000, (50, 50)), (997, 3, (50, 0))],
)
def test_the_split_grows_until_the_rare_class_has_enough(
    classified, records, common, rare, expected
):
    folder = classified([(n, int(n >= common)) for n in range(common + rare)])
    counts = Counter(record["label"] for record in records(folder, "valid"))
    assert (counts["0"], counts["1"]) == expected


@pytest.mark.parametrize(
    "labels, is_real",
    [
        ("250.01 401.9 428.0", False),
        ("250.01 250.02 250.03", False),
        ("1.1 1.2 2.1 2.2 3.1", False),
        ("0.5 1 2.5 4.5 5", True),
        ("1 2.33 3.667 4.25", True),
        ("0 0.4 1.2 2.6 3.8 4.2 5", True),
        ("0.1 0.2 0.4", True),
        ("-1.2 0 7.1", True),
    ],
)
def test_numbers_that_could_be_codes_get_a_question(classified, labels, is_real):
    rows = list(enumerate(labels.split() * 3))
    if not is_real:
        with pytest.raises(InputError, match=r"amounts or codes.*labels=real or labels=classes"):
            classified(rows)
    assert classified(rows, labels="auto" if is_real else "real").info["labels"] is None


@pytest.mark.parametrize("windows", [True, False])
def test_a_folder_tells_which_records_it_trains_on(classified, windows):
    long = " ".join(Random(0).choices("abcde", k=50))
    folder = classified([("a b", 0), (long, 1)], max_length=16, windows=windows)
    if not windows:
        del folder.settings["windows"]  # as an earlier release stored it
    asked = [Labelled([text], "1") for text in ("A  b", "a", "b a", long, f"{long} f", "a, b!")]
    found = ClassificationStage.trained_on(folder, asked)
    assert found.tolist() == [True, False, False, True, not windows, True]


def test_a_question_is_excluded_or_trained_on_only_with_its_context(write, prepared, bert_entries):
    rows = [json.dumps({"question": x, "context": "b c", "answer": "c"}) for x in "ab"]
    test = write("test.jsonl", json.dumps({"question": "B?", "context": "b c"}))
    file = write("a.jsonl", "\n".join(rows))
    folder = prepared(SquadStage, input=file, exclude=test, vocabulary=bert_entries(*"abc"))
    asked = [Answered("", *texts, ["c"]) for texts in (("a", "b c"), ("b", "b c"), ("a", "c"))]
    assert SquadStage.trained_on(folder, asked).tolist() == [True, False, False]


def test_tagged_sentences_are_excluded_grouped_and_found(write, prepared, dropped):
    def words(*sentences):
        rows = (
            f"{n},{w},{'I-X' if w.istitle() else 'O'},{by}\n" for n, s, by in sentences for w in s
        )
        return "id,word,tag,by\n" + "".join(rows)

    train = words((1, ["Oslo", "wins"], "a"), (2, ["we", "go"], "b"), (3, ["to", "Rome"], "c"))
    files = {"input": write("a.csv", train), "exclude": write("test.txt", "Oslo wins!\n")}
    files["valid_input"] = write("b.csv", words((1, ["no"], "b")))
    folder = prepared(TaggingStage, **files, sentence_column="id", group="by")
    found = [(row["reason"], row["line"]) for row in dropped(folder)]
    assert found == [("in_test_set", 2), ("in_validation", 4)]
    asked = [Tagged(each, ["O", "B-X"]) for each in (["to", "Rome"], ["we", "go"])]
    assert TaggingStage.trained_on(folder, asked).tolist() == [True, False]
