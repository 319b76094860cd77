import csv
import io
import json

import pytest

from heedful.pipeline.inference.predictor import Predictor

TEXTS = ["the dog, and the bee", "my cat and the ant"]
PAIRS = [("the dog", "huge cat"), ("my owl", "tiny cow")]
WORDS = [["the", "dog"], ["#", "Route", "7"]]
ASKED = [("Which way?", " a. Route 3")]
SQUAD = {"data": [{"paragraphs": [{"context": ASKED[0][1], "qas": [{"question": "Which way?"}]}]}]}


@pytest.fixture
def piped(monkeypatch):
    return lambda text: monkeypatch.setattr(
        "sys.stdin", io.TextIOWrapper(io.BytesIO(text.encode()))
    )


def objects(output):
    return [json.loads(line) for line in output.splitlines()]


@pytest.mark.parametrize(
    "name, file, content, inputs",
    [
        ("classification", "a.txt", "{}\r\n\r\n{}".format(*TEXTS), [TEXTS[0], "", TEXTS[1]]),
        ("classification", "a.txt", "animal\ttext\nx\t{}\n\t{}\n".format(*TEXTS), TEXTS),
        ("classification", "a.csv", '\ufeffid,Text\n1,"{}"\n2,{}\n'.format(*TEXTS), TEXTS),
        ("classification", "a.txt", 'Reviews\nid, text\n1,"{}"\n2,{}\n'.format(*TEXTS), TEXTS),
        ("classification", "a.tsv", "sentence\n{}\n{}\n".format(*TEXTS), TEXTS),
        ("classification", "a.jsonl", "\n".join(json.dumps({"text": t}) for t in TEXTS), TEXTS),
        ("classification", "a.tsv", "n\ttext\n1\ta\n\t\n\n4\tb\n\t\n", ["a", "", "", "b", ""]),
        *(
            ("classification", "a.txt", "\n".join(prose), prose)
            for line in ("Ok, text, or call me", "Ok,text,me", 'A "text" came', "Text")
            for prose in ([line, "bye", "yo"], ["hello there", line, "bye"])
        ),
        ("regression", "a.txt", "the dog\thuge cat\nmy owl\ttiny cow\n", PAIRS),
        ("regression", "a.csv", "second;first\nhuge cat;the dog\ntiny cow;my owl\n", PAIRS),
        ("squad", "a.json", json.dumps(SQUAD), ASKED),
        (
            "squad",
            "a.jsonl",
            json.dumps({"question": "Which way?", "context": " a. Route 3"}),
            ASKED,
        ),
        ("squad", "a.txt", "Which way?\t a. Route 3\n", ASKED),
        ("tagging", "a.txt", "the dog\n Route 7\n", ["the dog", " Route 7"]),
        ("tagging", "a.jsonl", '{"text": " Route 7"}\n', [" Route 7"]),
        ("tagging", "a.txt", "the O\ndog B-ANIMAL\n\n# O\nRoute B-ROAD\n7 I-ROAD", WORDS),
        ("tagging", "a.csv", "tokens,n\nthe dog,1\n,\n,3\n# 7,4\n", [WORDS[0], [], [], ["#", "7"]]),
        (
            "squad",
            "a.csv",
            "question,context\n,\nWhich?,Route 3\n",
            [("", ""), ("Which?", "Route 3")],
        ),
        ("tagging", "a.jsonl", "\n".join(json.dumps({"tokens": each}) for each in WORDS), WORDS),
    ],
)
def test_each_form_of_input_gives_the_predictions_of_its_texts_from_a_file_or_a_pipe(
    heedful, tuned, tmp_path, piped, name, file, content, inputs
):
    expected = Predictor.load(tuned(name)).predict(inputs)
    (tmp_path / file).write_bytes(content.encode())
    command = "predict", f"checkpoint={tuned(name)}"
    assert objects(heedful(*command, f"input={tmp_path / file}")) == expected
    piped(content)
    assert objects(heedful(*command)) == expected


def test_the_objects_have_the_documented_keys(heedful, tuned, trained, piped):
    piped("the dog can see my cat and the bee\n")
    (found,) = objects(heedful("predict", f"checkpoint={tuned('classification')}"))
    assert found["label"] == "bee" and list(found["probabilities"]) == ["ant", "bee", "fly"]
    piped("the [MASK] can [MASK]\twe laugh\n")
    (found,) = objects(heedful("predict", f"checkpoint={trained('bert')}", "top=2", "format=text"))
    assert [[list(each) for each in mask] for mask in found["masks"]] == [
        [["token", "probability"]] * 2
    ] * 2
    assert 0 < found["is_next"] < 1
    piped("the dog\n")
    (found,) = objects(heedful("predict", f"checkpoint={tuned('tagging')}", "embed=true"))
    assert found == {"embedding": Predictor.load(tuned("tagging")).embed(["the dog"])[0].tolist()}


def test_a_cut_text_is_named_and_max_length_makes_room(heedful, tuned, piped):
    command = "predict", f"checkpoint={tuned('classification')}", "embed=true"
    piped("a\n" + "dog " * 60)
    assert "Standard input, line 2 has 60 tokens" in heedful.attempt(*command).err
    piped("a\n" + "dog " * 60)
    assert heedful.attempt(*command, "max_length=64")[::2] == (0, "")
    assert "between 5 and 512" in heedful.refuses(*command, "max_length=513")


def test_a_faulty_line_leaves_the_output_as_it_was(heedful, tuned, piped, tmp_path):
    output = tmp_path / "out.jsonl"
    output.write_text("earlier")
    command = "predict", f"checkpoint={tuned('regression')}", f"output={output}", "overwrite=true"
    piped("a\tb\nc\n")
    assert "Standard input, line 2 has 0 tabs" in heedful.refuses(*command, "lines_at_once=1")
    assert "would replace the input" in heedful.refuses(*command, f"input={output}")
    assert output.read_text() == "earlier"


def test_a_column_that_was_asked_for_is_never_swapped_for_another(heedful, tuned, tmp_path):
    (tmp_path / "a.csv").write_text("id,text\n1,a\n")
    command = "predict", f"checkpoint={tuned('classification')}", f"input={tmp_path}/a.csv"
    assert "text=body is not among the columns" in heedful.refuses(*command, "text=body")


def test_each_blank_row_of_one_column_gets_its_output(heedful, tuned, tmp_path):
    (tmp_path / "a.csv").write_text('sentence\nthe ant\n""\n\nthe bee\n\n')
    found = heedful("predict", f"checkpoint={tuned('classification')}", f"input={tmp_path}/a.csv")
    expected = Predictor.load(tuned("classification")).predict(["the ant", "", "", "the bee"])
    assert objects(found) == expected


def test_prose_that_is_taken_for_a_table_is_told_the_way_out(heedful, tuned, piped):
    piped("Ok,text,me\nbye,for,now\nyo\n")
    assert "format=text" in heedful.refuses("predict", f"checkpoint={tuned('classification')}")


@pytest.mark.parametrize(
    "name, content, options",
    [
        ("classification", "id,text\n007,the bee\n=1+1,\n", []),
        ("regression", "first,id,second\na,007,b\n,=1+1,\n", []),
        ("squad", "id,question,context\n007,Which way?,Route 3\n=1+1,,\n", []),
        ("tagging", "id,tokens\n007,the dog\n=1+1,\n", []),
        ("tagging", "id,word\n007,the\n007,dog\n=1+1,cat\n", ["sentence_column=id"]),
    ],
)
def test_kept_columns_stand_in_each_output(heedful, tuned, tmp_path, name, content, options):
    (tmp_path / "in.csv").write_text(content)
    command = "predict", f"checkpoint={tuned(name)}", f"input={tmp_path}/in.csv", *options
    plain = objects(heedful(*command))
    kept = [each | {"id": id_} for each, id_ in zip(plain, ["007", "=1+1"], strict=True)]
    assert objects(heedful(*command, "keep=id")) == kept
    assert "added ': 1." in heedful.attempt(*command, "keep=id", f"output={tmp_path}/out.csv").err
    rows = csv.DictReader((tmp_path / "out.csv").read_text("utf-8").splitlines())
    assert [row["id"] for row in rows] == ["007", "'=1+1"]


def test_what_cannot_be_kept_or_written_is_refused(heedful, tuned, piped, tmp_path):
    command = "predict", f"checkpoint={tuned('classification')}"
    piped("id,text\n1,a\n")
    assert "keep=day is not among the columns" in heedful.refuses(*command, "keep=id,day")
    piped("a\nb\n")
    assert "is read as plain lines" in heedful.refuses(*command, "keep=id")
    assert ".xls cannot be written" in heedful.refuses(*command, f"output={tmp_path}/a.xls")
    assert "end in .xlsx" in heedful.refuses(*command, f"output={tmp_path}/a.xlsx.gz")


def test_evaluate_counts_the_rows_that_have_no_label(heedful, tuned, tmp_path):
    (tmp_path / "a.csv").write_text("text,animal\nthe bee,bee\n")
    (tmp_path / "b.csv").write_text("text,animal\nthe ant,-\nthe bee,bee\nthe fly,\n")
    command = "evaluate", f"checkpoint={tuned('classification')}"
    result = heedful.attempt(*command, f"input={tmp_path}/b.csv")
    assert result.out == heedful(*command, f"input={tmp_path}/a.csv")
    assert "left out: 2 no label" in result.err
