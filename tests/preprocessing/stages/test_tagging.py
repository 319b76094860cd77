import pytest
from hypothesis import given
from hypothesis import strategies as st

from heedful.preprocessing.cleaning.labels import entities, marks_entities
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.stages.tagging import TaggingStage
from heedful.preprocessing.tokenization.importing import import_vocabularies
from heedful.preprocessing.tokenization.windows import word_windows


@pytest.fixture
def tagged(write, prepared):
    def tagged(content, valid=None, **options):
        split = {"valid_input": write("valid.conll", valid)} if valid else {"valid_size": 0}
        return prepared(TaggingStage, input=write("train.conll", content), **split, **options)

    return tagged


def first_pieces(folder, records):
    return [
        (record["tokens"][at], folder.info["labels"][tag])
        for record in records(folder)
        for at, tag in zip(record["tag_positions"], record["tags"], strict=True)
    ]


def test_a_word_with_no_pieces_becomes_unknown_and_keeps_its_tag(tagged, records, bert_entries):
    content = "-DOCSTART-\tO\n\nOslo\tB-LOC\n\u200b\tO\n\x97\tO\n#\tO\n[SEP]\tO\nwins\tO"
    folder = tagged(content, vocabulary=bert_entries("os", "##lo", "wins", "#", "[", "sep", "]"))
    others = [(token, "O") for token in ("[UNK]", "[UNK]", "#", "[", "wins")]
    assert first_pieces(folder, records) == [("os", "B-LOC"), *others]


def test_each_word_of_a_long_sentence_is_trained_on_once(tagged, records, bert_entries):
    expected = [(f"w{n}", ["NOUN", "VERB", "ADJ"][n % 3]) for n in range(600)]
    content = "".join(f"{word}{'x' * (n % 4)} {tag}\n" for n, (word, tag) in enumerate(expected))
    folder = tagged(content, vocabulary=bert_entries("##x", *(word for word, _ in expected)))
    assert first_pieces(folder, records) == expected
    assert folder.train.lengths.max() == 512


@given(sizes=st.lists(st.integers(1, 12), max_size=40), max_length=st.integers(5, 30))
def test_windows_tag_each_word_once_and_away_from_their_cuts(bert_entries, sizes, max_length):
    vocabulary = import_vocabularies(bert_entries("##x", *(f"w{n}" for n in range(40))))[0]
    words = [f"w{n}" + "x" * (size - 1) for n, size in enumerate(sizes)]
    windows = list(word_windows(vocabulary, words, max_length))
    tagged = [ids[at] for ids, positions in windows for at in positions]
    assert vocabulary.tokens(tagged) == [f"w{n}" for n in range(len(words))]
    assert all(len(ids) <= max_length for ids, _ in windows)
    margin = (max_length - 2) // 4
    assert all(min(positions) > margin for _, positions in windows[1:])
    assert all(max(positions) < len(ids) - 1 - margin for ids, positions in windows[:-1])


def test_validation_may_use_another_scheme_but_no_other_type(tagged):
    assert len(tagged("a I-LOC\nb O\n", valid="a B-LOC\nb E-LOC\n").valid) == 1
    with pytest.raises(InputError, match=r"valid.conll, line 2.*'I-PER'.*I-LOC, O"):
        tagged("a I-LOC\nb O\n", valid="a O\nb I-PER\n")


def test_a_stray_tag_among_entity_tags_gets_a_warning(tagged, caplog):
    tagged("a B-LOC\nb I-LOC\nc O\nd 0\n")
    assert "line 4: the tag '0'" in caplog.text


@pytest.mark.parametrize("spelling", ["{role}-{type}", "{role}_{type}", "{type}-{role}"])
@pytest.mark.parametrize("roles", ["BIIB", "BIES", "BMES", "BILU"])  # first, inner, last, alone
@given(spans=st.lists(st.tuples(st.sampled_from(["", "PER", "art-work"]), st.integers(1, 4))))
def test_each_scheme_gives_the_entities_that_were_tagged(spelling, roles, spans):
    tags, expected = [], []
    for type_, size in [("LOC", 2), *spans]:
        marks = roles[3] if size == 1 else roles[0] + roles[1] * (size - 2) + roles[2]
        expected += [(type_, len(tags), len(tags) + size - 1)] * bool(type_)
        tags += [spelling.format(role=role, type=type_) if type_ else "O" for role in marks]
    assert marks_entities(set(tags))
    assert entities(tags) == expected


@pytest.mark.parametrize("tags", [{"NOUN-S", "VERB-S"}, {"O", "PER"}, {"M", "NOUN", "S"}])
def test_other_tag_sets_are_plain(tags):
    assert not marks_entities(tags)


def test_plain_tags_beside_o_get_a_warning(tagged, caplog):
    tagged("a LOC\nb PER\nc O\n")
    assert "no entities are scored" in caplog.text


@pytest.mark.parametrize(
    "content, message",
    [
        ("B-LOC Oslo\nO wins\nO again\n", "0: 'B-LOC', 1: 'Oslo'.*word_column=1 tag_column=0"),
        ("".join(f"w{n} NOUN lemma{n}\n\n" for n in range(30)), "2: 'lemma0'.*tag_column="),
        ("a B-LOC\nb O\n" * 600, "one sentence of 1,200 words.*sentence_column="),
    ],
    ids=["swapped", "lemmas", "endless"],
)
def test_a_result_that_is_evidently_wrong_lists_the_columns(tagged, content, message):
    with pytest.raises(InputError, match=message):
        tagged(content)
