import json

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
