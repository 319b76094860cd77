import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.documents import DocumentReader
from heedful.preprocessing.readers.files import find_files
from heedful.preprocessing.readers.lines import WHOLE

WORD = st.text(st.characters(categories=["L", "N"]), min_size=1, max_size=6)
PARAGRAPH = st.lists(WORD, min_size=1, max_size=4).map(" ".join)
DOCUMENTS = st.lists(st.lists(PARAGRAPH, min_size=1, max_size=3), min_size=1, max_size=4)

LAYOUTS = {
    "plain": lambda lines: "\r\n".join(lines) + "\r\n \r\n\n",
    "wikiextractor": lambda lines: '<doc id="1" title="<&">\n' + "\n\n".join(lines) + "\n</doc>\n",
    "wikitext": lambda lines: (
        f" \n = {lines[0]} =  \n \n" + "".join(f" {x} \n \n" for x in lines[1:])
    ),
    "jsonl": lambda lines: json.dumps({"title": "", "text": "\n\n".join(lines)}) + "\n",
}


def read_documents(pattern, **options):
    for path in find_files(pattern):
        yield from DocumentReader(**options).open([path], [WHOLE], ())[1]


def texts(path, **options):
    return [document.text for document in read_documents(path, **options)]


@pytest.mark.parametrize("layout", LAYOUTS)
@given(documents=DOCUMENTS)
def test_documents_come_back_as_written_from_a_file_with_no_extension(write, layout, documents):
    path = write("corpus", "".join(map(LAYOUTS[layout], documents)))
    assert texts(path) == ["\n".join(lines) for lines in documents]


def test_sections_and_lines_that_only_look_like_titles_open_no_wikitext_article(write):
    path = write("a", " = A = \n \n = = Part = = \n \n Key : \n = wins = \n \n = B = \n")
    assert texts(path) == ["A\nPart\nKey :\n= wins =", "B"]


def test_format_overrides_the_first_lines(write):
    assert texts(write("a", "<doc is a tag\n\nB\n"), format="text") == ["<doc is a tag", "B"]


def test_a_cut_wikiextractor_file_gets_a_message(write):
    with pytest.raises(InputError, match="line 4: this <doc> has no </doc>"):
        texts(write("a", '<doc id="1">\nA\n</doc>\n<doc id="2">\nB'))


def test_the_column_of_a_table_is_the_usual_one_or_has_to_be_named(write):
    assert texts(write("a.csv", 'id,Text\n1,"A.\n\nB."\n2,\n')) == ["A.\nB.", ""]
    path = write("b.csv", "title,story\nA,B.\n")
    with pytest.raises(InputError, match=r"0: 'title', 1: 'story'.*text="):
        texts(path)
    assert texts(path, text="story") == ["B."]


def test_a_long_document_comes_in_parts_that_lose_nothing(write, monkeypatch):
    monkeypatch.setattr("heedful.preprocessing.readers.documents.PART_CHARACTERS", 6)
    parts = read_documents(write("a", "one\ntwo\nthree\n\nfour\n"))
    assert [(part.text, part.line, part.continued) for part in parts] == [
        ("one\ntwo", 1, False),
        ("three", 3, True),
        ("four", 5, False),
    ]


def test_wikiextractors_escapes_are_undone_once_and_only_in_its_files(write):
    escaped, plain = "AT&amp;T &lt; &amp;lt; &copy", "AT&T < &lt; &copy"
    record = {"id": "1", "revid": "2", "url": "u", "title": "A", "text": escaped}
    assert texts(write("a", f'<doc id="1">\n{escaped}\n</doc>\n')) == [plain]
    assert texts(write("b", json.dumps(record))) == [plain]
    assert texts(write("c", json.dumps({"text": escaped}))) == texts(write("d", escaped))
    assert texts(write("d", escaped)) == [escaped]


def test_a_document_with_a_docid_and_no_segments_is_a_document(write):
    assert texts(write("a", '<doc docid="1">\nOne.\n</doc>\n')) == ["One."]
