import json

import datasets
import pytest
from hypothesis import given
from hypothesis import strategies as st

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.tagged import read_tagged

CLEAN = [(["Oslo", "wins"], ["B-LOC", "O"]), (["#", "#go"], ["O", "O"])]
WORD = st.text(st.characters(categories=["L", "N", "P", "S"]), min_size=1, max_size=5)
TOKEN = st.tuples(WORD | st.sampled_from(["#", "=", '"']), st.sampled_from(["O", "B-X", "NOUN"]))
SENTENCES = st.lists(st.lists(TOKEN, min_size=1, max_size=4), min_size=1, max_size=4)

LAYOUTS = {
    "tabs.conll": lambda tokens: "".join(f"{word}\t{tag}\n" for word, tag in tokens) + "\t\n",
    "spaces.txt": lambda tokens: "".join(f"{word}  {tag} \r\n" for word, tag in tokens) + "\r\n",
    "a.conllu": lambda tokens: (
        "# text = ...\n"
        + "".join(f"{n}\t{w}\t_\t{t}\t_\t_\t0\t_\t_\t_\n" for n, (w, t) in enumerate(tokens, 1))
        + "\n"
    ),
    "a.jsonl": lambda tokens: (
        json.dumps({"tokens": [word for word, _ in tokens], "ner_tags": [tag for _, tag in tokens]})
        + "\n"
    ),
}


def sentences(path, **options):
    return [sentence[:2] for sentence in read_tagged(str(path), **options)]


@pytest.mark.parametrize("name", LAYOUTS)
@given(written=SENTENCES)
def test_sentences_come_back_as_written(write, name, written):
    found = sentences(write(name, "".join(map(LAYOUTS[name], written))))
    assert [list(zip(*sentence, strict=True)) for sentence in found] == written


@pytest.mark.parametrize(
    "name, content",
    [
        ("a", "\ufeff-DOCSTART- -X- O\n\nOslo NNP B-LOC\nwins VBZ O\n\n\n# SYM O\n#go NN O"),
        ("a", "# id = 1\nOslo B-LOC\nwins O\n\n# id = 2\n# O\n#go O\n"),
        ("a", "# id 1\tdomain=en\nOslo\tB-LOC\t\nwins\tO\n\n#\tO\n#go\tO\n"),
        ("a.tsv", "Tag\tWord\nB-LOC\tOslo\nO\twins\n\nO\t#\nO\t#go\n"),
        ("a.csv", "word;tag\nOslo;B-LOC\nwins;O\n;\n#;O\n#go;O\n"),
    ],
)
def test_an_untidy_file_gives_the_same_as_the_clean_one(write, name, content):
    assert sentences(write(name, content)) == CLEAN


def test_invisible_words_stay_words_and_know_their_lines(write):
    (found,) = read_tagged(write("a", "\nOslo\tB-LOC\n\u200b\tO\n\x97\tO\n\x85\tO\n\xa0\tO\n"))
    assert found.words == ["Oslo", "\u200b", "\x97", "\x85", "\xa0"]
    assert found.lines == [2, 3, 4, 5, 6]


def test_conllu_skips_contractions_and_elided_words_and_offers_other_columns(write):
    rows = ["1-2 zum _ _ _", "1 zu _ ADP APPR", "2 dem _ DET ART", "2.1 ist _ AUX VA"]
    path = write("a.txt", "".join("\t".join([*row.split(), *"_____"]) + "\n" for row in rows))
    assert sentences(path) == [(["zu", "dem"], ["ADP", "DET"])]
    assert sentences(path, tag_column="xpos") == [(["zu", "dem"], ["APPR", "ART"])]


def test_words_can_be_read_without_tags(write):
    assert sentences(write("a", "Oslo\nwins\n"), with_tags=False) == [(["Oslo", "wins"], [])]


def test_numbered_words_ask_for_the_columns(write):
    path = write("a", "1\tOslo\tB-LOC\tO\n2\twins\tO\tO\n")
    with pytest.raises(InputError, match="numbers the words"):
        sentences(path)
    assert sentences(path, word_column="1", tag_column="2") == CLEAN[:1]


def test_a_saved_dataset_gives_tags_by_name(tmp_path):
    table = datasets.Dataset.from_dict({"tokens": [["Oslo", "wins"]], "ner_tags": [[1, 0]]})
    classes = datasets.List(datasets.ClassLabel(names=["O", "B-LOC"]))
    table.cast_column("ner_tags", classes).save_to_disk(tmp_path)
    assert sentences(tmp_path) == CLEAN[:1]


@pytest.mark.parametrize(
    "name, content, message",
    [
        ("a", "Oslo\tB-LOC\nwins\nagain\tO\n", "line 2 .* no tag"),
        ("a", "Oslo\tB-LOC\nNew York\nagain\tO\n", "line 2 .* no tag"),
        ("a", "Oslo\nwins\n", "line 1 .* no tag"),
        ("a", "in O\nNew York B-LOC\nnow O\n", "line 2 has 3 fields"),
        ("a.csv", "Oslo,B-LOC\nwins,\n", "line 2: the word 'wins' has no tag"),
        ("a.conllu", "Oslo\tB-LOC\n", "line 1 is not CoNLL-U"),
        ("a.jsonl", '{"words": ["a", "b"], "tags": ["O"]}', "line 1 has 2 words and 1 tags"),
        ("a", "a-long-word\tO\n" * 9_000, "line 1: the sentence .* limit of 100,000"),
    ],
    ids=range(8),
)
def test_a_faulty_file_names_the_line_and_the_cause(write, name, content, message):
    with pytest.raises(InputError, match=message):
        sentences(write(name, content))
