"""Labelled data as tools export it gives the records of the plain table."""

import json

import datasets
import pytest

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.prepare import prepare
from heedful.preprocessing.readers.account import Account
from heedful.preprocessing.stages.classification import ClassificationStage
from heedful.preprocessing.stages.label_sets import LabelNames
from heedful.preprocessing.stages.multilabel import MultiLabelStage
from heedful.preprocessing.stages.tagging import TaggingStage

PLAIN = [("dull, long", "bad"), ("warm", "good")]


def lines(*records):
    return "\n".join(map(json.dumps, records))


def read(file, stage=ClassificationStage, labels=("bad", "good"), label="label", **options):
    account, info = Account(), {"labels": labels and list(labels)}
    found = stage(text="text", label=label, **options).to_score(file, info, account)
    return [(record.texts[0], record[1]) for record in found], account


def task(text, *votes, **marks):
    results = ([{"from_name": "label", "value": {"choices": each}}] for each in votes)
    return {"data": {"text": text}, "annotations": [{"result": r} | marks for r in results]}


def response(value, status="submitted"):
    return {"user_id": "u", "value": value, "status": status}


EXPORTS = {
    "prodigy.jsonl": (
        lines(
            {"text": "dull, long", "label": "good", "answer": "reject", "_input_hash": 1},
            {"text": "dull, long", "label": "bad", "answer": "accept", "_input_hash": 1},
            {"text": "qwe", "label": "bad", "answer": "ignore", "_input_hash": 2},
            {"text": "warm", "label": "good", "answer": "accept", "_input_hash": 3},
        ),
        {"rejected": 1, "ignored": 1},
    ),
    "studio.csv": (
        'annotation_id,annotator,id,label,text,was_cancelled\n1,1,1,good,"dull, long",False\n'
        '2,1,2,good,warm,False\n3,2,1,bad,"dull, long",\n4,3,1,bad,"dull, long",\n'
        "5,2,2,bad,warm,\n6,1,3,bad,skip,True\n,,4,,unseen,\n",
        {"further_annotation": 3, "cancelled": 1, "no_label": 1},
    ),
    "studio.json": (
        json.dumps(
            [
                task("dull, long", ["good"], ["bad"], ["bad"]),
                task("warm", ["good"]),
                task("skip", ["bad"], was_cancelled=True),
                task("unseen"),
            ]
        ),
        {"further_annotation": 2, "no_label": 2},
    ),
    "sparse.jsonl": (
        lines(*[{"text": "unseen"}] * 60, *({"text": t, "label": x} for t, x in PLAIN)),
        {"no_label": 60},
    ),
    "cats.jsonl": (
        lines(*({"text": t, "label": {"bad": x == "bad", "good": x == "good"}} for t, x in PLAIN)),
        {},
    ),
    "fasttext.txt": ("__label__bad dull, long\nwarm __label__good\nunseen\n", {"no_label": 1}),
    "dbpedia.txt": ("__label__bad , dull, long\n__label__good , warm\n", {}),
    "prefixed.txt": ("id\tlabel\ttext\n1\t__label__bad\tdull, long\n2\t__label__good\twarm\n", {}),
    "printed.tsv": (
        'text\tlabel\ndull, long\t[\'bad\']\nwarm\t[{"taxonomy": [["good"]]}]\nunseen\t[]\n',
        {"no_label": 1},
    ),
    "nested.json": (
        json.dumps([{"text": t, "meta": {"label": {x: 1.0, "fair": 0.0}}} for t, x in PLAIN]),
        {},
    ),
    "truth.json": (
        json.dumps([task(t, [x], ground_truth=True) for t, x in PLAIN]).replace(
            '"annotations": [', '"annotations": [{"result": [{"value": {"choices": ["fair"]}}]}, '
        ),
        {"further_annotation": 2},
    ),
    "argilla.jsonl": (
        lines(
            {"text": "dull, long", "label": [response("good", "discarded"), response("bad")]},
            {"text": "begun", "label": [response("good", "draft")]},
            {"text": "warm", "label": [response("good"), response("good")]},
            {"text": "junk", "label": "good", "status": "Discarded"},
        ),
        {"no_label": 1, "further_annotation": 1, "rejected": 1},
    ),
    "turk.csv": (
        'text,label,AssignmentStatus,status\n"dull, long",bad,Approved,rejected\n'
        "warm,bad,Rejected,\nwarm,good,Approved,\n",
        {"rejected": 1},
    ),
    "again.csv": (
        'text,label,annotator\n"dull, long",bad,a\nwarm,bad,a\nwarm,good,a\nwarm,good,a\n',
        {"further_annotation": 2},
    ),
    "cased.csv": ('text,label\n"dull, long",BAD\nwarm,\uff47ood\n', {}),
}


@pytest.mark.parametrize("name", EXPORTS)
def test_each_export_gives_the_plain_table_and_counts_the_rest(write, name):
    content, dropped = EXPORTS[name]
    found, account = read(write(name, content))
    assert (found, account.dropped) == (PLAIN, dropped)
    disagreements = {"studio.csv": 2, "studio.json": 1, "again.csv": 1}.get(name, 0)
    assert account.changed["texts_whose_annotators_disagree"] == disagreements


def test_a_verdict_may_be_the_label_and_other_answers_are_no_verdicts(write):
    file = write("a.jsonl", EXPORTS["prodigy.jsonl"][0])
    found, _ = read(file, labels=("accept", "ignore", "reject"), label="answer")
    assert [label for _, label in found] == ["reject", "accept", "ignore", "accept"]
    found, _ = read(write("a.csv", "text,label,answer\na,bad,reject\nb,good,maybe\n"))
    assert len(found) == 2


def test_only_submitted_responses_of_a_flat_export_vote(write):
    votes = ["good", "good", "bad"], ["discarded", "draft", "submitted"]
    row = dict(zip(("a.responses", "a.responses.status"), votes, strict=True))
    file = write("a.jsonl", lines({"text": "dull, long"} | row))
    assert read(file, label="a.responses")[0] == PLAIN[:1]


def test_a_file_for_each_annotator_gives_one_record_and_a_blank_is_no_vote(write, tmp_path):
    for name, lists in ("a", [[], ["good"]]), ("b", [["bad"], ["good"]]):
        rows = ({"id": n, "text": PLAIN[n][0], "label": lists[n], "Comments": []} for n in (0, 1))
        write(f"all/{name}.jsonl", lines(*rows))
    found, _ = read(str(tmp_path / "all"), MultiLabelStage)
    assert found == [(text, [label]) for text, label in PLAIN]


@pytest.mark.parametrize(
    "name, content, label, expected",
    [
        ("a.csv", "text,tag1,tag2\nt,a,b\nt,b,\n", "tag1,tag2", [["a", "b"], ["b"]]),
        ("a.tsv", "text\tx\nt\t[np.str_('a'), np.str_('b')]\n", "x", [["a", "b"]]),
        ("a.tsv", "text\tx\nt\t[np.int64(0), np.True_, np.float32(1.0)]\n", "x", [["1", "2"]]),
        ("a.csv", "text,x\nt,c# a\nt,a b\nt,b c#\n", "x", [["c#", "a"], ["a", "b"], ["b", "c#"]]),
        ("a.tsv", 'text\tx\nt\t{"choices": ["a", "b"]}\nt\ta, b\n', "x", [["a", "b"], ["a, b"]]),
        ("a.tsv", "text\tx\nt\t[a, b]\nt\t[a]\nt\t[a a]\n", "x", [["a", "b"], ["a"], ["a a"]]),
        ("a.jsonl", lines(*({"text": "t", "x": x} for x in ({"a": 1, "b": 0}, {}))), "x", [["a"]]),
    ],
    ids=range(7),
)
def test_rarer_layouts_of_several_labels(write, name, content, label, expected):
    stage = MultiLabelStage(input=write(name, content), text="text", label=label)
    found = stage._read(stage.input, LabelNames(None, None), [], Account())
    assert [record.labels for record in found] == expected


def test_a_model_keeps_the_brackets_or_the_prefix_that_its_classes_have(write):
    file = write("a.tsv", "text\tlabel\nt\t['bad']\n")
    assert read(file, labels=["['bad']", "['good']"])[0] == [("t", "['bad']")]
    file = write("a.txt", "__label__bad\tt\n")
    assert read(file, labels=["__label__bad", "__label__good"])[0] == [("t", "__label__bad")]


def test_a_question_that_no_annotation_answers_is_refused(write):
    with pytest.raises(InputError, match=r"no annotations named topic\. It has: label"):
        read(write("a.json", EXPORTS["studio.json"][0]), label="topic")


def test_annotators_agree_on_each_label_and_on_the_mean_of_values(write):
    votes = [("x", "a"), ("x", "b"), ("y", "a"), ("y", "c"), ("z", "b")]
    file = write("a.jsonl", lines(*({"text": "t", "rater_id": r, "label": x} for r, x in votes)))
    assert read(file, MultiLabelStage, "abc")[0] == [("t", ["a", "b"])]
    file = write("a.csv", "text,annotator,label\nt,x,1\nt,y,2.5\n")
    assert read(file, labels=None)[0] == [("t", "1.75")]


def test_spans_that_are_not_gold_teach_nothing(write, prepared, records):
    span = {"start": 0, "end": 4, "label": "LOC"}
    content = lines(
        {"text": "Oslo wins", "spans": [span]},
        {"text": "Rome waits", "spans": None},
        {"text": "Lima waits"},
        {"text": "Then none", "spans": [span | {"answer": "reject"}]},
    )
    options = {"text": "text", "spans": "spans", "valid_size": 0}
    folder = prepared(TaggingStage, input=write("a.jsonl", content), **options)
    assert [record["tags"] for record in records(folder)] == [[0, 1], [1, 1]]
    assert folder.report["dropped"] == {"no_label": 2}


def test_a_folder_for_each_class_is_a_table_whose_names_count(write, prepared, tmp_path):
    for name in "bad/1.txt", "good/1.txt", "unsup/1.txt", "urls.txt":
        write(f"all/train/{name}", {"b": "dull, long\n", "g": "warm"}.get(name[0], "other"))
    folder = str(tmp_path / "all/train")
    found, account = read(folder)
    assert (found, account.dropped) == (PLAIN, {"no_label": 2})
    assert read(f"{folder}/*d/*.txt")[0] == PLAIN
    data = prepared(ClassificationStage, input=folder, valid_size=0)
    assert data.info["labels"] == ["bad", "good"]
    (tmp_path / "all/train/good").rename(tmp_path / "all/train/fine")
    with pytest.raises(InputError, match="changed: class_folders"):
        prepare(ClassificationStage(input=folder, valid_size=0, out=str(data.path)))
    with pytest.raises(InputError, match="Give the folder of one split"):
        read(str(tmp_path / "all"))
    write("tables/a/1.txt", "text\tlabel\ndull, long\tbad\nwarm\tgood\n")
    assert read(str(tmp_path / "tables"))[0] == PLAIN
    write("tables/a/1.txt", "review\tlabel\ndull, long\tbad\nwarm\tgood\n")
    with pytest.raises(InputError, match="text=text is not among the columns"):
        read(str(tmp_path / "tables"))


def test_spellings_of_a_label_are_one_and_the_commonest_names_it(write, prepared, records):
    labels = ["GOOD", "caf\u00e9", "good", "cafe\u0301", "good", "caf\u00e9"]
    file = write("a.tsv", "".join(f"t\t{label}\n" for label in labels))
    folder = prepared(ClassificationStage, input=file, text="0", label="1", valid_size=0)
    assert (folder.info["labels"], folder.info["label_counts"]) == (["caf\u00e9", "good"], [3, 3])
    assert [record["label"] for record in records(folder)] == [1, 0] * 3
    file = write("a.conll", "a B-PER\nb I-per\nc o\nd O\ne O\n\nf B-PER\n")
    folder = prepared(TaggingStage, input=file, valid_size=0)
    assert folder.info["labels"] == ["B-PER", "I-PER", "O"]
    assert records(folder)[0]["tags"] == [0, 1, 2, 2, 2]


def test_a_stored_order_is_kept_and_gives_numbers_their_meaning(write, prepared, records, tmp_path):
    table = datasets.Dataset.from_dict({"text": list("abcdef"), "label": [0, 2] * 3})
    table = table.cast_column("label", datasets.ClassLabel(names=["good", "fair", "bad"]))
    table.to_parquet(tmp_path / "a.parquet")
    options = {"input": str(tmp_path / "a.parquet"), "text": "text", "label": "label"}
    numbers = write("b.csv", "text,label\nx,0\ny,2\nz,-1\n")
    folder = prepared(ClassificationStage, valid_input=numbers, **options)
    assert folder.info["labels"] == ["good", "fair", "bad"]
    assert [record["label"] for record in records(folder)] == [0, 2] * 3
    assert [record["label"] for record in records(folder, "valid")] == ["good", "bad"]
    assert len(prepared(ClassificationStage, valid_size=2, **options).valid) == 2


def test_numbers_in_no_known_order_need_their_names(write):
    file = write("a.csv", 'text,label\n"dull, long",1\nwarm,0\n')
    with pytest.raises(InputError, match=r"line 2: the labels are numbers.*label_names=FILE"):
        read(file)
    assert read(file, label_names=write("names.txt", "Good\nBad\n"))[0] == PLAIN
    assert read(file, labels=["LABEL_0", "LABEL_1"])[0][0][1] == "LABEL_1"
    file = write("a.jsonl", lines({"tokens": ["Oslo", "wins"], "ner_tags": [1, 0]}))
    info, names = {"labels": ["O", "I-LOC"]}, write("tags.txt", "O\nB-loc\n")
    with pytest.raises(InputError, match="label_names=FILE"):
        list(TaggingStage().to_score(file, info, Account()))
    (found,) = TaggingStage(label_names=names).to_score(file, info, Account())
    assert found.tags == ["B-LOC", "O"]


def test_more_labels_than_the_limit_are_refused(write, prepared, monkeypatch):
    monkeypatch.setattr("heedful.preprocessing.stages.label_sets.MAX_LABELS", 2)
    with pytest.raises(InputError, match="3 labels, and the limit is 2"):
        prepared(MultiLabelStage, input=write("a.tsv", "t\ta,b,c\n"), text="0", label="1")
