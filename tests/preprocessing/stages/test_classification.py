from collections import Counter
from random import Random

import pytest

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.prepare import prepare
from heedful.preprocessing.stages.classification import ClassificationStage


@pytest.fixture
def labelled(write, prepared):
    def labelled(rows, valid=None, **options):
        if valid is None:
            options.setdefault("valid_size", 0)
        else:
            options["valid_input"] = write("valid.tsv", "text\tlabel\n" + valid)
        header = "text\tpair\tlabel\n" if "text_pair" in options else "text\tlabel\n"
        file = write("train.tsv", header + rows)
        return prepared(ClassificationStage, input=file, text="text", label="label", **options)

    return labelled


@pytest.mark.parametrize(
    "labels", [["1", "2", "10"], ["-1", "0.0", "+1"], ["007", "NA", "None", "nan", "null"]]
)
def test_labels_have_one_order_whatever_the_order_of_the_rows(labelled, records, labels):
    for seed in range(3):
        shuffled = Random(seed).sample(labels, len(labels))
        folder = labelled("".join(f"a\t {label} \r\n" for label in shuffled))
        assert folder.info["labels"] == labels
        assert [labels[record["label"]] for record in records(folder)] == shuffled


def test_a_fraction_means_regression_unless_told_otherwise(labelled, records):
    assert [record["label"] for record in records(labelled("a\t3\nb\t0.25\n"))] == [3, 0.25]
    assert labelled("a\t3\nb\t0.25\n", labels="classes").info["labels"] == ["0.25", "3"]
    assert [r["label"] for r in records(labelled("a\t3\nb\t0,25\n", labels="real"))] == [3, 0.25]


@pytest.mark.parametrize(
    "rows, options, message",
    [
        ("a\tno\nb\tyes\n", {"valid": "c\tno\nd\tmaybe\n"}, r"valid.tsv, line 3.*'maybe'.*no, yes"),
        ("a\tno\nb\tyes\n", {"valid": "c\t\n"}, "valid.tsv is empty, or has no label"),
        ("a\tno\nb\tyes\n", {"valid": ""}, "valid.tsv is empty"),
        ("a\tno\nb\tyes\n", {"positive": "Yes"}, "positive=Yes .* no, yes"),
        ("a\t0.5\nb\tnan\n", {}, "line 3: the label 'nan' is not a number"),
        ("a\t0,5\nb\t1\n", {}, "line 2.*labels=real or labels=classes"),
        ("a\t0,5\nb\t1\nc\t1.200,5\n", {}, "line 2.*labels=real or labels=classes"),
        ("a\t950\nb\t1,200\n", {"labels": "real"}, "line 3.*thousands or decimals"),
        ("a\t950\nb\t1.250\n", {}, "line 3.*thousands or decimals"),
        ("a\t950\nb\t2.000\n", {}, "line 3.*thousands or decimals"),
        ("a\t0.5\nb\t3\n", {"valid": "c\t950\nd\t1.250\n"}, "valid.tsv, line 3.*thousands or"),
        ("a\t0.5\nb\t-1e200\n", {}, "line 3.*beyond the limit"),
        ("a\tno\nb\t\x1b[31m\n", {"valid": "c\tyes\n"}, r"which are: \\x1b\[31m, no"),
        pytest.param(
            "".join(f"a\tid{n}\n" for n in range(20)), {}, "class of its own.*1: 'label'", id="ids"
        ),
        ("a\tyes\nb\tyes\n", {}, "at least two classes"),
        ("", {}, "train.tsv is empty"),
    ],
)
def test_labels_that_cannot_work_get_a_message(labelled, rows, options, message):
    with pytest.raises(InputError, match=message):
        labelled(rows, **options)


@pytest.mark.parametrize("slip", ["1.0", "1.", "n/a"])
def test_a_class_that_looks_like_a_slip_gets_a_warning(labelled, caplog, slip):
    assert len(labelled(f"a\t0\nb\t1\nc\t{slip}\n").info["labels"]) == 3
    assert f"line 4: '{slip}'" in caplog.text


def test_repeats_stay_and_what_is_dropped_or_long_is_counted(labelled, dropped):
    rows = f"a\tx\na\tx\n\tx\nb\t\n{'c ' * 9}\ty\n"
    folder = labelled(rows, valid="a\tx\na\tx\n\ty\n", max_length=8)
    assert (len(folder.train), len(folder.valid)) == (3, 3)
    assert [(row["reason"], row["line"]) for row in dropped(folder)] == [
        ("blank", 4),
        ("no_label", 5),
    ]
    assert folder.report["changed"] == {"texts_read_in_windows": 1}
    assert "Validation records whose text is also trained on: 2" in folder.report["notes"]


def test_special_tokens_in_a_pair_are_text(labelled, records):
    record, _ = records(labelled("a [SEP] b\t[MASK]\tx\nc\td\ty\n", text_pair="pair"))
    specials = [token for token in record["tokens"] if len(token) > 1 and token[0] == "["]
    assert specials == ["[CLS]", "[SEP]", "[SEP]"]
    assert record["segment_ids"].index(1) == record["tokens"].index("[SEP]") + 1


def test_no_text_is_on_both_sides_of_a_split_in_either_column(labelled, records, bert_entries):
    rows = "".join(f"w{n}\tw{n ^ 1}\t{n % 2}\n" for n in range(200))
    vocabulary = bert_entries(*(f"w{n}" for n in range(200)))
    folder = labelled(rows, text_pair="pair", valid_size=20, vocabulary=vocabulary)
    held_out = {text for record in records(folder, "valid") for text in record["texts"]}
    assert len(folder.valid) == 20
    assert held_out.isdisjoint(token for record in records(folder) for token in record["tokens"])


@pytest.mark.parametrize("labels", [["3.125", "5"], ["0.250", "1.250", "950"], ["1.25", "950"]])
def test_a_point_that_cannot_mark_thousands_is_a_decimal_point(labelled, records, labels):
    folder = labelled("".join(f"a\t{label}\n" for label in labels))
    assert [record["label"] for record in records(folder)] == list(map(float, labels))


def test_a_row_with_no_gold_label_is_dropped_in_validation_data_too(labelled, dropped):
    folder = labelled("a\tno\nb\t-\nc\tyes\n", valid="d\t-\ne\tyes\nf\t\n\t17\n")
    assert (folder.info["labels"], len(folder.valid)) == (["no", "yes"], 1)
    assert [(row["reason"], row["line"]) for row in dropped(folder)] == [
        *[("no_label", line) for line in (3, 2, 4)],
        ("blank", 5),
    ]


@pytest.mark.parametrize(
    "labels, options",
    [(["+", "-", "0"], {}), (["-", "spam"], {}), (["-", "a", "b"], {"labels": "classes"})],
)
def test_a_dash_may_be_a_class(labelled, labels, options):
    assert labelled("".join(f"a\t{x}\n" for x in labels), **options).info["labels"] == labels


def test_a_label_may_stand_in_a_list_of_one(write, prepared):
    def labels(*lists):
        file = write("a.jsonl", "\n".join(f'{{"text": "a", "label": {each}}}' for each in lists))
        return prepared(ClassificationStage, input=file, text="text", label="label").info["labels"]

    assert labels('["x"]', "[]", '["y"]') == ["x", "y"]
    with pytest.raises(InputError, match="line 2: label=label holds 2 values"):
        labels('["x"]', '["x", "y"]')


@pytest.mark.parametrize("run", ["วันนี้ฉันเดินไปตลาด" * 12, "acgt" * 70], ids=["thai", "latin"])
def test_a_vocabulary_knows_the_long_runs_that_it_was_trained_on(labelled, records, run):
    record, _ = records(labelled(f"{run}\tx\nb\ty\n", max_length=300))
    assert "".join(record["tokens"][1:-1]).replace("##", "") == run


@pytest.mark.parametrize("english, is_known", [(1, True), (2_000, False)])
def test_short_thai_texts_prepare_a_vocabulary_for_long_ones(labelled, english, is_known):
    vocabulary = labelled(f"{'a ' * english}\tx\nกก\ty\n").vocabulary
    assert (vocabulary.unk_id not in vocabulary.encode(["ก" * 150])[0]) == is_known


def test_unknown_text_is_counted_in_characters(labelled, bert_entries, caplog):
    folder = labelled(f"{'a ' * 50}\tx\n{'ก' * 150}\ty\n", vocabulary=bert_entries("a"))
    assert folder.report["vocabularies"]["tokenizer.json"]["unknown_character_share"] == 0.75
    assert "75.0% of the characters" in caplog.text


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("pair", [{}, {"text_pair": "other"}])
def test_a_split_gives_each_class_its_share_and_leaves_each_in_training(
    write, prepared, records, seed, pair
):
    labels = ["a"] * 140 + ["b"] * 39 + ["c"] * 20 + ["d"]
    rows = "".join(f"t{n}\to{n}\t{label}\n" for n, label in enumerate(labels))
    options = {"input": write("a.tsv", f"text\tother\tlabel\n{rows}"), "seed": seed, **pair}
    folder = prepared(ClassificationStage, text="text", label="label", valid_size=0.5, **options)
    found = Counter(record["label"] for record in records(folder, "valid"))
    assert found == {"a": 70, "b": 20, "c": 10}


def test_a_stratified_split_keeps_equal_texts_together_and_has_its_own_fingerprint(
    write, prepared, records, monkeypatch
):
    rows = "".join(f"t{n // 2}\t{'abcde'[n // 40]}\n" for n in range(200))
    options = {"input": write("a.tsv", f"text\tlabel\n{rows}"), "text": "text", "label": "label"}
    folder = prepared(ClassificationStage, valid_size=20, **options)
    valid = records(folder, "valid")
    assert Counter(record["label"] for record in valid) == dict.fromkeys("abcde", 4)
    assert set(Counter(record["texts"][0] for record in valid).values()) == {2}

    with monkeypatch.context() as patch:
        patch.setattr(ClassificationStage, "classes", lambda *_: None)
        earlier = prepared(ClassificationStage, valid_size=20, **options)
    assert records(earlier, "valid") != valid and earlier.fingerprint != folder.fingerprint
    assert "up to date" in prepare(
        ClassificationStage(out=str(earlier.path), valid_size=20, **options)
    )


def test_a_point_is_decimal_in_a_stored_number_or_with_labels_real(
    labelled, write, prepared, records
):
    lines = '{"text": "a", "label": 1.125}\n{"text": "b", "label": 12}\n'
    files = {"input": write("a.jsonl", lines), "valid_input": write("b.jsonl", lines)}
    stored = prepared(ClassificationStage, **files, text="text", label="label")
    for folder in stored, labelled("a\t1.125\nb\t12\n", labels="real"):
        assert [record["label"] for record in records(folder)] == [1.125, 12]


def test_shards_and_workers_do_not_change_the_records(write, prepared, records, prose, monkeypatch):
    lines = prose(12).replace("\n\n", "\n").splitlines()
    file = write("a.tsv", "".join(f"{line}\t{len(line) % 3}\n" for line in lines))
    monkeypatch.setattr("heedful.preprocessing.storage.spool.CHUNK_CHARACTERS", 500)
    one = prepared(ClassificationStage, input=file, text="0", label="1")
    monkeypatch.setattr("heedful.preprocessing.stages.labelled.shard_size", lambda _: 900)
    many = prepared(ClassificationStage, input=file, text="0", label="1", workers=2)
    assert (records(many), many.report) == (records(one), one.report)
    assert many.fingerprint == one.fingerprint and len(many.train) == 77
