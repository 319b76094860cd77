import csv
import io
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.account import Account
from heedful.preprocessing.stages.classification import ClassificationStage
from heedful.preprocessing.stages.multilabel import MultiLabelStage

LISTS = [["joy", "anger"], ["love"], [], ["joy"]]


def table(*cells):
    return "text\tlabel\n" + "".join(f"t{n}\t{cell}\n" for n, cell in enumerate(cells))


@pytest.fixture
def labelled(write, prepared):
    def labelled(content, names=None, labels="multiple", **options):
        file = write("a.jsonl" if content.startswith("{") else "a.tsv", content)
        options |= {"label_names": write("names.txt", names)} if names else {}
        options |= {"text": "text", "label": "label", "labels": labels}
        return prepared(ClassificationStage, input=file, valid_size=0, **options)

    return labelled


@pytest.mark.parametrize(
    "content, options",
    [
        ("\n".join(json.dumps({"text": "t", "label": each}) for each in [*LISTS, None]), {}),
        (table(*LISTS), {}),
        (table("joy, anger", "love,", "", "joy,joy"), {}),
        (table("joy|anger", "love", "", "joy"), {"label_separator": "|"}),
        (table('{"choices": ["joy", "anger"]}', "love", "", "joy"), {}),
        (table("1,0", "love", "", "1"), {"names": "anger\r\njoy\r\nlove\r\n\r\n"}),
    ],
    ids=range(6),
)
def test_lists_and_cells_give_the_same_labels(labelled, records, caplog, content, options):
    folder = labelled(content, **options)
    assert folder.info["labels"] == ["anger", "joy", "love"] and not caplog.text
    assert [record["labels"] for record in records(folder)] == [[0, 1], [2], [], [1]]
    assert "have none of the labels: 1" in folder.report["notes"][1]


@pytest.mark.parametrize(
    "cells, labels, advice",
    [
        (["a|b", "c"], "auto", "add labels=multiple label_separator='|'"),
        (["a, b", "a"], "auto", "add labels=multiple,"),
        (["['a', 'b']", "['a']"], "auto", "add labels=multiple,"),
        (["b#c", "c", "a,b", "b"], "multiple", "add label_separator='#'"),
        (["a|b", "c"], "classes", None),
        (["Health, food", "C#", "C"], "auto", None),
    ],
)
def test_a_label_that_looks_like_several_gets_a_warning(labelled, caplog, cells, labels, advice):
    expected = {"a", "b", "b#c", "c"} if labels == "multiple" else set(cells)
    assert set(labelled(table(*cells), labels=labels).info["labels"]) == expected
    assert (advice in caplog.text and "line 2" in caplog.text) if advice else not caplog.text


@pytest.mark.parametrize(
    "options, message",
    [
        ({"names": "a\nb\n"}, "line 3: the label '2' is not one of the 2 label names"),
        ({"names": "a\n\nb\nc\n"}, "names.txt, line 2 is blank"),
        ({"names": "a\nb\na\n"}, "names.txt, line 3 repeats"),
        ({"labels": "auto", "label_separator": "|"}, "only to labels=multiple"),
        ({"labels": "auto"}, "labels=multiple if the comma"),
    ],
)
def test_settings_that_do_not_fit_are_refused(labelled, options, message):
    with pytest.raises(InputError, match=message):
        labelled(table("0,1", "2"), **options)


NAMES = ["anger", "joy", "true love"]
SETS = st.lists(st.lists(st.sampled_from(NAMES), unique=True), max_size=5).map(
    lambda sets: [NAMES, ["joy"], ["anger"], ["true love"], *sets]
)


def flags(labels):
    return [int(name in labels) for name in NAMES]


CELLS = {
    "tuple": lambda labels: repr(tuple(labels)),
    "set": lambda labels: "{" + repr(labels)[1:-1] + "}" if labels else "set()",
    "postgres": lambda labels: "{" + ",".join(f'"{x}"' if " " in x else x for x in labels) + "}",
    "r": lambda labels: f"c({json.dumps(labels)[1:-1]})",
    "numpy": lambda labels: str(np.array(labels)),
    "bare": lambda labels: f"[{', '.join(labels)}]",
    "angles": lambda labels: "".join(f"<{label}>" for label in labels),
    "bar": "|".join,
    "semicolon": "; ".join,
    "lines": "\n".join,
    "hash": "#".join,
    "multi-hot": lambda labels: repr(flags(labels)),
    "numpy flags": lambda labels: str(np.array(flags(labels), float)),
    "bare flags": lambda labels: " ".join(map(str, flags(labels))),
    "cats": lambda labels: repr(dict(zip(NAMES, map(float, flags(labels)), strict=True))),
}


def read(file, label="label", **options):
    stage = MultiLabelStage(text="text", label=label, **options)
    records = stage.to_score(file, {"labels": NAMES, "numbered": True}, Account())
    return [sorted(record.labels) for record in records]


def as_csv(rows):
    csv.writer(out := io.StringIO()).writerows(rows)
    return out.getvalue()


@pytest.mark.parametrize("layout", CELLS)
@given(sets=SETS)
def test_each_way_to_print_labels_gives_the_labels(write, layout, sets):
    rows = [("text", "label"), *(("t", CELLS[layout](labels)) for labels in sets)]
    assert read(write("a.csv", as_csv(rows))) == list(map(sorted, sets))


@given(sets=SETS)
def test_flags_in_columns_and_objects_give_the_labels(write, sets):
    expected = list(map(sorted, sets))
    rows = [("text", *NAMES), *(("t", *flags(labels)) for labels in sets), ("unseen", "", "", "")]
    assert read(write("a.csv", as_csv(rows)), ",".join(NAMES)) == expected
    rows = [("text", *NAMES), *(("t", *("x" * f for f in flags(labels))) for labels in sets)]
    assert read(write("a.csv", as_csv(rows)), "1,2,3") == expected
    for value in (
        lambda labels: dict(zip(NAMES, flags(labels), strict=True)),
        lambda labels: {"choices": labels} if len(labels) != 1 else labels[0],
        lambda labels: list(map(bool, flags(labels))),
    ):
        lines = (json.dumps({"text": "t", "label": value(labels)}) for labels in sets)
        assert read(write("a.jsonl", "\n".join(lines))) == expected


@pytest.mark.parametrize(
    "cells, labels",
    [
        (["Health, food|Sport", "Health, food"], ["Health, food", "Sport"]),
        (["a b", "a", "b c", "c"], ["a", "b", "c"]),
        (["New York", "C#", "Los Angeles"], ["C#", "Los Angeles", "New York"]),
        (["[1, 0, 1]", "[0, 1, 0]"], ["0", "1", "2"]),
        (["[0, 1]", "[1]", "[3]"], ["0", "1", "3"]),
        (["Joy,love", "joy", "joy"], ["joy", "love"]),
    ],
)
def test_training_data_tells_its_own_layout(labelled, cells, labels):
    assert labelled(table(*cells)).info["labels"] == labels


@pytest.mark.parametrize(
    "cells, options, message",
    [
        (["[1, 0, 1]", "[0, 1]"], {}, "line 2 has 3 values"),
        (["[1, 0, 1]", "[0, 1, 0]"], {"names": "a\nb\nc\nd\n"}, "each of the 4 labels"),
        (["{'a': 0.7}"], {}, "'a' has the value '0.7'"),
    ],
)
def test_flags_that_do_not_fit_are_refused(labelled, cells, options, message):
    with pytest.raises(InputError, match=message):
        labelled(table(*cells), **options)
