import csv
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.squad import read_questions

TEXT = st.text(st.characters(exclude_categories=["Cs"]), min_size=1, max_size=15)
ANSWERS = st.lists(st.tuples(TEXT, st.integers(0, 99)), max_size=3)
QUESTIONS = st.lists(st.tuples(TEXT.map(str.strip), TEXT, ANSWERS), min_size=1, max_size=4)


def official(questions):
    paragraphs = [
        {
            "context": context,
            "qas": [
                {
                    "id": f"q{number}",
                    "question": question,
                    "answers": [{"text": text, "answer_start": at} for text, at in answers],
                }
            ],
        }
        for number, (question, context, answers) in enumerate(questions, 1)
    ]
    return json.dumps({"version": "1.1", "data": [{"paragraphs": paragraphs}]}, ensure_ascii=False)


def flat(questions):
    entries = (
        {
            "id": f"q{number}",
            "context": context,
            "question": question,
            "answers": {"text": [a[0] for a in answers], "answer_start": [a[1] for a in answers]},
        }
        for number, (question, context, answers) in enumerate(questions, 1)
    )
    return "\n".join(map(json.dumps, entries))


@pytest.mark.parametrize("layout", [official, flat])
@given(written=QUESTIONS)
def test_questions_come_back_as_written(write, layout, written):
    path = write("a.json", "\ufeff" + layout(written))
    expected = [(f"q{n}", *question, path, n) for n, question in enumerate(written, 1)]
    assert [question[:6] for question in read_questions(path)] == expected


def test_a_table_needs_no_ids_offsets_or_answers(write):
    path = write("a.csv", "Context,Question,Answer\nIt is red.,Which colour?,red\nIt is.,Why?,\n")
    assert [question[:4] for question in read_questions(path)] == [
        ("1", "Which colour?", "It is red.", [("red", None)]),
        ("2", "Why?", "It is.", []),
    ]


@pytest.mark.parametrize(
    "content, message",
    [
        ('{"data": [{"paragraphs": [{"context": "a"}]}]}', "article 1: .* context and qas"),
        ('{"data": [{"paragraphs": [{"context": "a", "qas": 1}]}]}', '"qas" must be a list'),
        ('{"rows": []}', "neither SQuAD JSON.*'rows'"),
        ('{"data": [\n{"paragraphs": }', "line 2, column 16 is not valid JSON"),
        (official([("Q", "C", [("C", "first")])]), "question q1 has the answer_start 'first'"),
    ],
)
def test_a_faulty_file_names_the_place_and_the_cause(write, content, message):
    with pytest.raises(InputError, match=message):
        list(read_questions(write("a.json", content)))


@pytest.mark.parametrize("array", [list, lambda items: np.array(items, object)])
@given(answers=st.lists(st.tuples(TEXT, st.integers(0, 99)), min_size=1, max_size=3))
def test_answers_that_were_printed_into_a_cell_come_back_as_written(tmp_path, array, answers):
    texts, starts = map(array, zip(*answers, strict=True))
    with (tmp_path / "a.csv").open("w", encoding="utf-8", newline="") as file:
        row = "Why?", "So.", {"text": texts, "answer_start": starts}
        csv.writer(file).writerows([("question", "context", "answers"), row])
    assert [question.answers for question in read_questions(f"{tmp_path}/a.csv")] == [answers]


@pytest.mark.parametrize(
    "content",
    [
        "context,question,text,answer_start\nSee [1].,What?,[1],4\n",
        "Input,,Gold,\ncontext,question,answer,answer_start\nSee [1].,What?,[1],4\n",
    ],
)
def test_an_untidy_table_gives_its_answers(write, content):
    assert [question.answers for question in read_questions(write("a.csv", content))] == [
        [("[1]", 4)]
    ]


def test_a_table_with_no_column_of_answers_lists_its_columns(write):
    with pytest.raises(InputError, match=r"no column of answers.*2: 'gold'"):
        list(read_questions(write("a.csv", "context,question,gold\nSo.,Why?,So\n")))
