import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from heedful.preprocessing.cleaning.spans import FOR_SPANS, Splitting, splitting_of, word_bounds
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.account import Account
from heedful.preprocessing.stages.tagging import TaggingStage

TEXTS = {
    " 🦉 Mira Holt\r\nsaw Oslo.": [(3, 12, "PER"), (18, 22, "LOC")],
    "Nothing here": [],
    "  Rome": [(2, 4, "LOC")],
}
EXPECTED = [
    ("🦉 Mira Holt saw Oslo .", "O B-PER I-PER O B-LOC O"),
    ("Nothing here", "O O"),
    ("Rome", "B-LOC"),
]


def lines(record):
    return "\n".join(json.dumps(record(text, spans)) for text, spans in TEXTS.items())


def array(record):
    return json.dumps([record(text, spans) for text, spans in TEXTS.items()])


def table(cell):
    rows = [("text", "label"), *((text, cell(text, spans)) for text, spans in TEXTS.items())]
    csv.writer(out := io.StringIO()).writerows(rows)
    return out.getvalue()


def objects(spans, *keys):
    return [dict(zip(keys, span, strict=True)) for span in spans]


def regions(text, spans):
    return [{"start": a, "end": b, "text": text[a:b], "labels": [type_]} for a, b, type_ in spans]


def in_utf16(text, spans):
    def units(offset):
        return len(text[:offset].encode("utf-16-le")) // 2

    return [(units(start), units(end), type_) for start, end, type_ in spans]


def task(text, spans):
    result = [{"type": "relation"}, *({"value": each} for each in regions(text, spans))]
    annotations = [{"result": [], "was_cancelled": True}, {"result": result}]
    return {"annotations": annotations, "data": {"text": text}}


OFFSETS = "start_offset", "end_offset", "label"
EXPORTS = {
    "doccano.jsonl text label": lines(lambda t, s: {"text": t, "label": s}),
    "relations.jsonl text entities": lines(
        lambda t, s: {"text": t, "entities": objects(s, *OFFSETS)}
    ),
    "spacy.jsonl text ents": lines(
        lambda t, s: {"text": t, "ents": objects(s, "start", "end", "label")}
    ),
    "spacy.json 0 entities": array(lambda t, s: [t, {"entities": s}]),
    "pandas.csv text label": table(lambda t, s: repr(s)),
    "min.json text label": array(
        lambda t, s: {"text": t, "annotator": 1} | ({"label": regions(t, s)} if s else {})
    ),
    "studio.csv text label": table(lambda t, s: json.dumps(regions(t, s)) if s else ""),
    "studio.json text annotations": array(task),
    "prodigy.jsonl text spans": lines(
        lambda t, s: (
            {"text": t, "answer": "accept"}
            | ({"spans": objects(s, "start", "end", "label")} if s else {})
        )
    ),
    "utf16.jsonl text label": lines(lambda t, s: {"text": t, "label": in_utf16(t, s)}),
}


@pytest.fixture
def spanned(write, prepared, records):
    """The folder, and the words and tags of the file as validation data."""

    def spanned(content, name="a.jsonl", text="text", spans="label"):
        file = write(name, content)
        folder = prepared(TaggingStage, input=file, valid_input=file, text=text, spans=spans)
        found = records(folder, "valid")
        return folder, [(" ".join(each["words"]), " ".join(each["tags"])) for each in found]

    return spanned


@pytest.mark.parametrize("export", EXPORTS)
def test_each_export_gives_the_same_tags(spanned, export):
    assert spanned(EXPORTS[export], *export.split())[1] == EXPECTED


def test_a_task_that_nobody_annotated_is_no_text_without_entities(spanned):
    tasks = [*json.loads(array(task)), {"annotations": [], "data": {"text": "Oslo"}}]
    folder, found = spanned(json.dumps(tasks), "a.json", spans="annotations")
    assert found == EXPECTED and folder.report["dropped"] == {"no_label": 2}


def test_spans_that_tags_cannot_hold_are_counted_and_the_first_is_named(spanned, caplog):
    spans = [[8, 12, "LOC"], [0, 12, "ORG"], [13, 17, "LOC"], [12, 13, "LOC"], [22, 28, "LOC"]]
    folder, found = spanned(
        json.dumps({"text": "Bank of Oslo Parisians Rome  won", "label": spans})
    )
    assert found == [("Bank of Oslo Parisians Rome won", "B-ORG I-ORG I-ORG B-LOC B-LOC O")]
    kinds = "overlapping_spans_left_out", "spans_widened_to_whole_words"
    assert folder.report["changed"] == dict.fromkeys(kinds, 1) | {"spans_with_no_word_left_out": 2}
    assert "line 1: 'Pari', from 13 to 17, is the first of the spans widened" in caplog.text


@pytest.mark.parametrize(
    "span, cause",
    [
        ([0, 9, "LOC"], "does not lie in the text, which has 7 characters"),
        ({"start": 1, "end": 4, "text": "Oslo", "label": "LOC"}, "holds ' Os'.*UTF-16"),
        ([0, 1], r"list of \[start, end, type\]"),
        (["LOC", 0, 1], r"list of \[start, end, type\]"),
    ],
)
def test_a_span_that_cannot_be_right_is_refused(spanned, span, cause):
    with pytest.raises(InputError, match=f"a.jsonl, line 1: .*{cause}"):
        spanned(json.dumps({"text": "🦉 Oslo.", "label": [span]}))


@pytest.mark.parametrize(
    "columns", [{}, {"text": "text"}, {"word_column": "text", "tag_column": "label"}]
)
def test_other_columns_get_a_message_that_names_the_right_settings(write, prepared, columns):
    file = write("a.jsonl", EXPORTS["doccano.jsonl text label"])
    with pytest.raises(InputError, match="text= and spans="):
        prepared(TaggingStage, input=file, **columns)


def test_words_keep_their_marks_and_scripts_without_spaces_go_by_character():
    text = "Zoe\u0308's co\xadop\u200e 北京か\u3099 हिंदी🦉"
    words = ["Zoe\u0308", "'", "s", "co\xadop", "北", "京", "か\u3099", "हिंदी", "🦉"]
    assert [text[start:end] for start, end in word_bounds(text)] == words


def test_a_number_and_its_unit_are_learnt_as_they_were_marked(spanned):
    spans = [[5, 6, "DOSE"], [6, 8, "UNIT"], [12, 16, "DOSE"]]
    folder, found = spanned(json.dumps({"text": "Take 5mg or 10ml", "label": spans}))
    assert found == [("Take 5 mg or 10 ml", "O B-DOSE B-UNIT O B-DOSE I-DOSE")]
    assert not folder.report["changed"]


def split(splitting, text):
    return " ".join(text[start:end] for start, end in splitting.bounds(text))


@pytest.mark.parametrize(
    "seen, text, words",
    [
        (
            "@ann see http://a.example/b2 , it 's well-made ... ok .",
            "@bo: try http://z.test/q9, Oslo's far-off... Rome.",
            "@bo : try http://z.test/q9 , Oslo 's far-off ... Rome .",
        ),
        (
            "the U.S. paid 1,000 , for well - made goods .",
            "The U.K. has 2,500,far-off @bo Rome.",
            "The U.K. has 2,500 , far - off @ bo Rome .",
        ),
        ("서 울 에 2 0 명", "부산은 35명", "부 산 은 3 5 명"),
        ("北京大学 的 研究生院", "上海很大", "上 海 很 大"),
        ("กรุงเทพ สวย", "เชียงใหม่ ไกล", "เชียงใหม่ ไกล"),
    ],
    ids=["tweets", "news", "characters", "chinese", "thai"],
)
def test_raw_text_is_split_as_the_words_of_the_data_were(seen, text, words):
    assert split(splitting_of([seen.split()] * 3), text) == words


PROSE = st.text("ab1 .'-@/\u0308北か🦉", max_size=12)


@given(st.lists(PROSE.map(str.split), max_size=4), PROSE)
def test_any_splitting_keeps_every_character_and_holds_no_word(sentences, text):
    learnt = splitting_of(sentences * 3)
    for splitting in Splitting(**json.loads(json.dumps(learnt._asdict()))), FOR_SPANS:
        words = [text[start:end] for start, end in splitting.bounds(text)]
        assert "".join(words) == text.replace(" ", "") and all(words)
    assert not set("".join(learnt.joins)) & set("b1北か🦉")


def entities_of(file, **options):
    stage = TaggingStage(text="text", spans="label", **options)
    records = stage.to_score(file, {"labels": ["O", "B-X"]}, Account())
    return [[w for w, t in zip(*each[:2], strict=True) if t != "O"] for each in records]


@pytest.mark.parametrize("unit", [lambda text, spans: spans, in_utf16])
@given(st.lists(st.lists(st.sampled_from(["🎉", "🌧🌧", "in", "rain"]), max_size=4), max_size=4))
def test_the_unit_of_offsets_is_told_by_the_edges_of_words(write, unit, starts):
    texts = [" ".join([*words, "Trondheimsfjorden is"]) for words in [["🎉"], *starts]]
    spans = ([(text.index("T"), len(text) - 3, "X")] for text in texts)
    rows = (json.dumps({"text": t, "label": unit(t, s)}) for t, s in zip(texts, spans, strict=True))
    assert entities_of(write("a.jsonl", "\n".join(rows))) == [["Trondheimsfjorden"]] * len(texts)


def test_offsets_that_fit_both_units_are_settled_by_their_text_or_by_the_user(write):
    span = {"start": 3, "end": 5, "label": "X"}
    file = write("a.jsonl", json.dumps({"text": "🎉在北京住", "label": [span]}))
    with pytest.raises(InputError, match=r"line 1: .*UTF-16.*offsets=characters or offsets=utf16"):
        entities_of(file)
    assert entities_of(file, offsets="utf16") == [["北", "京"]]
    assert entities_of(file, offsets="characters") == [["京", "住"]]
    file = write("a.jsonl", json.dumps({"text": "🎉在北京住", "label": [span | {"text": "北京"}]}))
    assert entities_of(file) == [["北", "京"]]


@pytest.mark.parametrize(
    "text, entity",
    [
        ("To\nNew\nYork", "3 6;7 11\tNew York"),
        ("\ufeffTo New York", "4 12\tNew York"),
        ("To\r\nNew York", "3 11\tNew York"),
        ("To\nNew York", "4 12\tNew York"),
    ],
    ids=range(4),
)
def test_brats_offsets_outlast_line_breaks_and_a_byte_order_mark(write, tmp_path, text, entity):
    write("a.txt", text)
    write("a.ann", f" T1\tLOC {entity}\n\n")
    (found,) = TaggingStage().to_score(str(tmp_path), {"labels": ["O", "B-LOC"]}, Account())
    assert found[:2] == (["To", "New", "York"], ["O", "B-LOC", "I-LOC"])


def test_a_brat_folder_gives_the_same_tags(write, prepared, records, tmp_path):
    for number, (text, spans) in enumerate(TEXTS.items()):
        write(f"brat/{number}.txt", text)
        marks = [f"T{a}\t{type_} {a} {b}\t{text[a:b]}\n" for a, b, type_ in spans]
        write(f"brat/{number}.ann", "".join(marks) + "#1\tAnnotatorNotes T1\ta note\n")
    write("brat/unseen.txt", "Oslo")
    write("brat/annotation.conf", "[entities]\nLOC\n")
    brat = str(tmp_path / "brat")
    folder = prepared(TaggingStage, input=brat, valid_input=brat)
    found = [(" ".join(x["words"]), " ".join(x["tags"])) for x in records(folder, "valid")]
    assert found == EXPECTED and folder.report["dropped"] == {"no_label": 2}
    with pytest.raises(InputError, match="Give the folder that holds both"):
        prepared(TaggingStage, input=f"{brat}/*.txt")
