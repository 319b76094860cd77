import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.stages.squad import SquadStage

CONTEXT = "  🦉 Zoe\u0308\u00a0paid  $40."


@pytest.fixture
def asked(write, prepared):
    def asked(context, answer, start, question="Who?", **options):
        answers = [{"text": answer, "answer_start": start}]
        entry = {"id": "q7", "question": question, "context": context, "answers": answers}
        file = write("train.jsonl", json.dumps(entry))
        return prepared(SquadStage, input=file, valid_size=0, **options)

    return asked


def target(record):
    return record["tokens"][record["answer_first"] : record["answer_last"] + 1]


@pytest.mark.parametrize(
    "context, answer, expected",
    [
        (CONTEXT, "Zoe\u0308", "zo\u00eb"),
        (CONTEXT, "40", "40"),
        (CONTEXT, "\u00a0paid ", "paid"),
        ("北京大学创办于1898年。", "大学", "大学"),
    ],
)
@pytest.mark.parametrize("off_by", [0, 2])
def test_targets_cover_the_answer_and_a_wrong_start_is_repaired(
    asked, records, context, answer, expected, off_by
):
    folder = asked(context, answer, context.index(answer) + off_by)
    (record,) = records(folder)
    assert "".join(target(record)).replace("##", "") == expected
    assert folder.report["changed"] == ({"answer_starts_repaired": 1} if off_by else {})


@pytest.mark.parametrize("answer, cause", [("a", "more than once"), ("c", "does not occur")])
def test_an_answer_that_cannot_be_placed_names_its_question(asked, answer, cause):
    with pytest.raises(InputError, match=rf"train.jsonl.*question q7.*{cause}"):
        asked("a b a", answer, 2)


@given(
    length=st.integers(1, 60),
    answer=st.tuples(st.integers(0, 59), st.integers(1, 4)),
    question=st.integers(1, 40),
    stride=st.sampled_from([None, 1, 4, 9]),
)
def test_windows_cover_the_context_and_only_those_with_the_whole_answer_point_at_it(
    asked, records, bert_entries, length, answer, question, stride
):
    words = [f"w{n:02}" for n in range(length)]
    first = answer[0] % length
    wanted = words[first : first + answer[1]]
    options = {"vocabulary": bert_entries("q", *words), "max_length": 20, "stride": stride}
    folder = asked(" ".join(words), " ".join(wanted), 4 * first, "q " * question, **options)
    seen = set()
    for record in records(folder):
        tokens = record["tokens"]
        assert len(tokens) <= 20 and tokens.count("q") == min(question, 8)
        assert target(record) == (wanted if set(wanted) <= set(tokens) else ["[CLS]"])
        seen.update(tokens)
    assert seen >= set(words)


def test_a_stride_that_would_skip_text_is_refused(asked):
    with pytest.raises(InputError, match=r"stride=318 would skip text.*stride=317"):
        asked("a", "a", 0, stride=318)


def test_a_split_keeps_the_questions_of_a_context_together(write, prepared, records):
    rows = "".join(f"q{n}\tabout c{n // 4}\tabout\n" for n in range(80))
    file = write("train.tsv", f"question\tcontext\tanswer\n{rows}unanswered\tc\t\n")
    folder = prepared(SquadStage, input=file, valid_size=10)
    contexts = [record["context"] for record in records(folder, "valid")]
    assert [contexts.count(context) for context in contexts] == [4] * 8
    assert folder.report["dropped"] == {"no_answer": 1}


MARKED = "question,context,answer,is_impossible\nq,a b,b,False\nr,c d,,True\n"
UNMARKED = "question,context,answer\nq,a b,b\nr,c d,\n"


@pytest.mark.parametrize(
    "content, unanswerable, kept",
    [(MARKED, "auto", 2), (MARKED, "false", 1), (UNMARKED, "auto", 1), (UNMARKED, "true", 2)],
)
def test_a_question_with_no_answer_points_at_the_start_or_is_dropped(
    write, prepared, records, content, unanswerable, kept
):
    file = write("a.csv", content)
    folder = prepared(SquadStage, input=file, valid_size=0, unanswerable=unanswerable)
    assert list(map(target, records(folder))) == [["b"], ["[CLS]"]][:kept]
    assert folder.report["dropped"] == ({} if kept == 2 else {"no_answer": 1})
    assert folder.info.get("format_version", 1) == kept


def test_learning_to_give_no_answer_needs_an_example(asked):
    with pytest.raises(InputError, match="needs questions with no answer"):
        asked("a", "a", 0, unanswerable="true")
