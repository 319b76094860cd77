import json

import pytest

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.stages.classification import ClassificationStage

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
        (["a#b", "a"], "multiple", "add label_separator='#'"),
        (["a|b", "c"], "classes", None),
        (["Health, food", "C#", "C"], "auto", None),
    ],
)
def test_a_label_that_looks_like_several_gets_a_warning(labelled, caplog, cells, labels, advice):
    assert set(labelled(table(*cells), labels=labels).info["labels"]) == set(cells)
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
