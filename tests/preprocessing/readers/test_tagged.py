import csv
import io
import json

import datasets
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.account import Account
from heedful.preprocessing.readers.tagged import read_tagged

CLEAN = [(["Oslo", "wins"], ["B-LOC", "O"]), (["#", "#go"], ["O", "O"])]
WORD = st.text(st.characters(categories=["L", "N", "P", "S"]), min_size=1, max_size=5)
TOKEN = st.tuples(
    WORD | st.sampled_from(["#", "##", "=", '"']), st.sampled_from(["O", "B-X", "NOUN"])
)
SENTENCES = st.lists(st.lists(TOKEN, min_size=1, max_size=4), min_size=1, max_size=4)

LAYOUTS = {
    "tabs.conll": lambda tokens: "".join(f"{word}\t{tag}\n" for word, tag in tokens) + "\t\n",
    "spaces.txt": lambda tokens: "".join(f"{word}  {tag} \r\n" for word, tag in tokens) + "\r\n",
    "a.conllu": lambda tokens: (
        "# text = ...\n"
        + "".join(f"{n}\t{w}\t_\t{t}\t_\t_\t0\t_\t_\t_\n" for n, (w, t) in enumerate(tokens, 1))
        + "\n"
    ),
    "ids.conll": lambda tokens: (
        "# id 7f\tdomain=en\n" + "".join(f"{word} _ _ {tag}\n" for word, tag in tokens) + "\n"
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
    words = [word for tokens in written for word, _ in tokens]
    # Among more than two columns, a first one of numbers is refused.
    assume(name != "ids.conll" or not all(word.isdigit() or word[0] == "#" for word in words))
    found = sentences(write(name, "".join(map(LAYOUTS[name], written))))
    assert [list(zip(*sentence, strict=True)) for sentence in found] == written


@pytest.mark.parametrize(
    "name, content",
    [
        ("a", "\ufeff-DOCSTART- -X- O\n\nOslo NNP B-LOC\nwins VBZ O\n\n\n# SYM O\n#go NN O"),
        ("a", "# id = 1\nOslo B-LOC\nwins O\n\n# id = 2\n# O\n#go O\n"),
        ("a", "# id 1\tdomain=en\nOslo\tB-LOC\t\nwins\tO\n\n#\tO\n#go\tO\n"),
        ("a.tsv", "## Notes: ##\n## s1\t<Oslo:LC>\nOslo\tB-LOC\nwins\tO\n\n## s2\tx\n#\tO\n#go\tO"),
        ("a", "### first one\nOslo B-LOC\nwins O\n\n## id=2\n# O\n#go O\n"),
        ("a.tsv", "Tag\tWord\nB-LOC\tOslo\nO\twins\n\nO\t#\nO\t#go\n"),
        ("a.csv", "word;tag\nOslo;B-LOC\nwins;O\n;\n#;O\n#go;O\n"),
        ("a", "Oslo\tB-LOC\nwins    O\n\n#\tO\n#go\tO\n"),
        ("a", "# sent_id 1\nOslo _ B-LOC\nwins _ O\n\n# sent_id 2\n# _ O\n#go _ O\n"),
        ("a.csv", "Match report,\n,\nword,tag\nOslo,B-LOC\nwins,O\n,\n#,O\n#go,O\n"),
        ("a.tsv", "Match report\ntokens\ttags\nOslo wins\tB-LOC O\n# #go\tO O\n"),
        ("a.tsv", "Oslo wins\tB-LOC O\n# #go\tO O\n"),
        ("a.csv", "token,ner\nOslo,B-LOC\nwins,O\n,\n#,O\n#go,O\n"),
        ("a.csv", "#,word,tag\n1,Oslo,B-LOC\n2,wins,O\n,,\n1,#,O\n2,#go,O\n"),
        ("a.csv", 'sentence,word_labels\nOslo wins,"B-LOC,O"\n# #go,"O,O"\n'),
        ("a.csv", "id,tokens,tags\n0,['Oslo' 'wins'],['B-LOC' 'O']\n1,['#' '#go'],['O' 'O']\n"),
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
        ("a.csv", "id,word\n1,Oslo\n", "need a column of their own. Found 0: 'id', 1: 'word'"),
        (
            "a.csv",
            "tokens,tags\n['a' ... 'z'],['O' ... 'O']\n",
            "line 2: .* list that is not whole",
        ),
        ("a.jsonl", '{"tokens": "a b", "tags": [[0, 1, "X"]]}', "line 1: tag_column holds spans"),
        ("a.csv", "id,text,ner\n1,We go,O O\n", "first column numbers.*1: 'text', 2: 'ner'"),
        ("a.txt", "Oslo,B-LOC\nwins,O\n", "line 1 .* format=csv"),
        ("a.conllu", "Oslo\tB-LOC\n", "line 1 is not CoNLL-U"),
        ("a.jsonl", '{"words": ["a", "b"], "tags": ["O"]}', "line 1 has 2 words and 1 tags"),
        ("a", "a-long-word\tO\n" * 9_000, "line 1: the sentence .* limit of 100,000"),
    ],
    ids=range(13),
)
def test_a_faulty_file_names_the_line_and_the_cause(write, name, content, message):
    with pytest.raises(InputError, match=message):
        sentences(write(name, content))


def as_csv(rows):
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue()


@pytest.mark.parametrize("printed", [repr, json.dumps])
@given(written=SENTENCES)
def test_a_sentence_on_each_row_comes_back_as_written(write, printed, written):
    expected = [tuple(map(list, zip(*tokens, strict=True))) for tokens in written]
    rows = [("tokens", "ner_tags"), *(map(printed, sentence) for sentence in expected)]
    assert sentences(write("a.csv", as_csv(rows))) == expected


@pytest.mark.parametrize("repeated", [True, False])
@given(written=SENTENCES)
def test_numbered_sentences_come_back_as_written(write, repeated, written):
    rows = [
        (f"Sentence: {number}" * (repeated or not at), word, tag)
        for number, tokens in enumerate(written)
        for at, (word, tag) in enumerate(tokens)
    ]
    path = write("a.csv", as_csv([("Sentence #", "Word", "Tag"), rows[0], ("", "", ""), *rows[1:]]))
    found = sentences(path, sentence_column="Sentence #")
    assert [list(zip(*sentence, strict=True)) for sentence in found] == written


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl"])
def test_a_column_that_numbers_sentences_has_to_be_named(write, name):
    names, rows = ("n", "word", "tag"), [(1, "Oslo", "B-LOC"), (1, "wins", "O")]
    rows += [(2, "#", "O"), (2, "#go", "O")]
    lines = "\n".join(json.dumps(dict(zip(names, row, strict=True))) for row in rows)
    path = write(name, as_csv([names, *rows]) if name == "a.csv" else lines)
    with pytest.raises(InputError, match=r"Found 0: 'n', 1: 'word'.*sentence_column="):
        sentences(path)
    assert sentences(path, sentence_column="n") == CLEAN


def test_a_table_of_words_alone_has_a_header(write):
    found = sentences(write("a.csv", "tokens\nOslo wins\n"), with_tags=False)
    assert found == [(["Oslo", "wins"], [])]


def test_a_first_word_that_is_a_usual_name_makes_no_header(write):
    assert sentences(write("a", "Text NOUN\nwins VERB\n")) == [(["Text", "wins"], ["NOUN", "VERB"])]


@pytest.mark.parametrize(
    "name, content",
    [
        ("a.conllu", "".join(map(LAYOUTS["a.conllu"], [[("a", "X"), ("b", "_")], [("_", "SYM")]]))),
        ("a.jsonl", '{"words": ["a"], "tags": null}\n{"words": ["_"], "tags": ["SYM"]}'),
        ("a.csv", "words,tags\n['a' 'b'],\n['_'],['SYM']\n"),
    ],
    ids=range(3),
)
def test_a_sentence_that_is_not_annotated_is_dropped_and_counted(write, name, content):
    account = Account()
    assert sentences(write(name, content), account=account) == [(["_"], ["SYM"])]
    assert account.dropped == {"no_label": 1}


def test_tabs_between_quoted_cells_are_csv(write):
    path = write("a.tsv", '"## a note"\n"Oslo"\t"B-LOC"\n"wins"\t"O"\n')
    assert sentences(path) == CLEAN[:1]


def test_a_first_word_that_could_name_a_column_is_a_word_in_conll(write):
    path = write("a.conll", "Word propn\nwins verb\n")
    assert sentences(path) == [(["Word", "wins"], ["propn", "verb"])]


def test_a_sentence_in_brackets_is_no_broken_list(write):
    path = write("a.jsonl", json.dumps({"tokens": "[1,2] cites [3]", "tags": "O O O"}))
    assert sentences(path) == [(["[1,2]", "cites", "[3]"], ["O"] * 3)]
