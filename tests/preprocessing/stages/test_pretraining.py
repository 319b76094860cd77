import json
import tracemalloc
from collections import Counter
from itertools import accumulate, pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.instances.sentences import split_sentences
from heedful.preprocessing.stages.pretraining import PretrainingStage

SPECIALS = {"[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"}
# The lengths of each document's sentences.
SHAPES = st.lists(st.lists(st.integers(1, 12), min_size=2, max_size=6), min_size=2, max_size=5)


def unmasked(record):
    tokens = list(record["tokens"])
    for position, label in zip(
        record["masked_lm_positions"], record["masked_lm_labels"], strict=True
    ):
        tokens[position] = label
    return tokens


@pytest.fixture
def corpus(write, prepared):
    return lambda text, **options: prepared(PretrainingStage, input=write("a.txt", text), **options)


@pytest.fixture
def numbered(corpus, bert_entries):
    """Prepare a corpus in which each word occurs once: d2w7 is word 7 of document 2."""

    def numbered(shapes, **options):
        documents = [
            [[f"d{d}w{w}" for w in range(*ends)] for ends in pairwise([0, *accumulate(lengths)])]
            for d, lengths in enumerate(shapes)
        ]
        text = "\n\n".join("\n".join(map(" ".join, sentences)) for sentences in documents)
        return corpus(text, vocabulary=bert_entries(*text.split()), **options)

    return numbered


def places(tokens):
    return [tuple(map(int, token[1:].split("w"))) for token in tokens]


@settings(max_examples=20)
@given(shapes=SHAPES, max_length=st.integers(5, 40), seed=st.integers(0, 9))
def test_an_instance_is_two_runs_of_text_under_the_right_label(
    numbered, records, shapes, max_length, seed
):
    for record in records(numbered(shapes, max_length=max_length, seed=seed, valid_size=0)):
        tokens = unmasked(record)
        middle = tokens.index("[SEP]")
        assert (tokens[0], tokens[-1]) == ("[CLS]", "[SEP]")
        assert len(tokens) <= max_length
        assert record["segment_ids"] == [0] * (middle + 1) + [1] * (len(tokens) - middle - 1)
        a, b = places(tokens[1:middle]), places(tokens[middle + 1 : -1])
        for run in (a, b):
            document, first = run[0]
            assert run == [(document, first + step) for step in range(len(run))]
        assert record["is_random_next"] == (a[0][0] != b[0][0])
        if not record["is_random_next"]:
            assert a[-1] < b[0]
            if len(tokens) < max_length:  # nothing was cut
                assert b[0][1] == a[-1][1] + 1
        positions = record["masked_lm_positions"]
        assert positions == sorted(set(positions))
        assert abs(len(positions) - max(1, 0.15 * (len(a) + len(b)))) < 1
        assert not SPECIALS & set(record["masked_lm_labels"])
        assert SPECIALS & {record["tokens"][at] for at in positions} <= {"[MASK]"}


@settings(max_examples=8)
@given(shapes=SHAPES, max_length=st.integers(5, 40))
def test_masked_lm_alone_uses_each_word_once_in_order(numbered, records, shapes, max_length):
    found = records(numbered(shapes, max_length=max_length, next_sentence=False, valid_size=0))
    words = [place for record in found for place in places(unmasked(record)[1:-1])]
    assert words == [(d, w) for d, lengths in enumerate(shapes) for w in range(sum(lengths))]
    assert max(len(record["tokens"]) for record in found) <= max_length


def test_a_pair_that_fits_is_split_at_sentence_boundaries(numbered, records):
    for record in records(numbered([[3] * 6] * 10, valid_size=0)):
        a, b = (places(side.split()) for side in " ".join(unmasked(record)[1:-1]).split("[SEP]"))
        assert a[0][1] % 3 == b[0][1] % 3 == len(a) % 3 == len(b) % 3 == 0


def test_validation_takes_whole_documents_that_training_never_sees(numbered, records):
    folder = numbered([[4, 5, 6]] * 60)
    train, valid = (
        {token.split("w")[0] for r in records(folder, split) for token in unmasked(r)} - SPECIALS
        for split in ("train", "valid")
    )
    assert (len(train), len(valid), len(train | valid)) == (57, 3, 60)


def test_random_segments_come_from_all_files(write, prepared, records, bert_entries, tmp_path):
    for name in "abc":
        write(f"shards/{name}", f"{name} {name}\n" * 200)
    options = {"vocabulary": bert_entries(*"abc"), "max_length": 12}
    found = records(prepared(PretrainingStage, input=str(tmp_path / "shards"), **options))
    pairs = {(unmasked(r)[1], unmasked(r)[-2]) for r in found if r["is_random_next"]}
    assert pairs == {(a, b) for a in "abc" for b in "abc" if a != b}


@pytest.mark.parametrize("whole_word", [False, True])
def test_the_shares_are_those_of_the_paper_and_the_report_states_them(
    corpus, records, prose, whole_word
):
    folder = corpus(prose(300), vocab_size=300, dupe_factor=2, max_length=64, whole_word=whole_word)
    found, kinds = records(folder), Counter()
    for record in found:
        for at, label in zip(
            record["masked_lm_positions"], record["masked_lm_labels"], strict=True
        ):
            kinds[{"[MASK]": "mask", label: "unchanged"}.get(record["tokens"][at], "random")] += 1
    shares = {f"{kind}_share": count / kinds.total() for kind, count in kinds.items()}
    assert shares == pytest.approx(
        {"mask_share": 0.8, "random_share": 0.1, "unchanged_share": 0.1}, abs=0.01
    )
    shares["target_share"] = kinds.total() / sum(len(record["tokens"]) - 3 for record in found)
    is_next = 1 - np.mean([record["is_random_next"] for record in found])
    assert shares["target_share"] == pytest.approx(0.15, abs=0.003)
    assert is_next == pytest.approx(0.5, abs=0.01)
    assert folder.report["masking"] == pytest.approx(shares)
    assert folder.report["is_next_share"] == pytest.approx(is_next)


@pytest.mark.parametrize(
    "text, message",
    [
        ("One.\nTwo.\nThree.\n", "needs two documents.*blank line.*next_sentence=false"),
        ("One.\n\nTwo.\n\nThree.\n", "no document with two sentences, so every pair would be"),
        (" \n\n", "a.txt is empty"),
        ("\u200b\n", "no visible text"),
    ],
)
def test_a_corpus_that_gives_no_pairs_gets_a_message(corpus, text, message):
    with pytest.raises(InputError, match=message):
        corpus(text)


def test_a_line_of_white_space_parts_documents(corpus):
    assert corpus("A.\nB.\n \r\n\nC.\nD.").report["rows_kept"] == 2


def test_special_tokens_in_the_text_open_no_segment(corpus, records):
    for record in records(corpus("Type [SEP] or [MASK].\nThen [CLS].\n\nOr [PAD].\nOr not.")):
        assert [token for token in unmasked(record) if token in SPECIALS] == [
            "[CLS]",
            "[SEP]",
            "[SEP]",
        ]


def test_every_dropped_document_is_accounted_for(write, prepared, dropped):
    texts = ["Go on. Stop.", "Go  on. Stop.", "", "", "Come. Stay.", "In test.", "Sit. Eat."]
    folder = prepared(
        PretrainingStage,
        input=write("a.jsonl", "\n".join(json.dumps({"text": text}) for text in texts)),
        valid_input=write("valid.txt", "Sit. Eat.\n\nRun. Rest."),
        exclude=write("test.txt", "In test."),
    )
    reasons = {entry["line"]: entry["reason"] for entry in dropped(folder)}
    assert reasons == {2: "duplicate", 3: "blank", 4: "blank", 6: "in_test_set", 7: "in_validation"}
    assert (folder.report["rows_read"], folder.report["rows_kept"]) == (9, 4)


def test_paragraphs_are_split_into_sentences():
    found = split_sentences("Dr. Bado paid $3.50. It was late!\nA title\n数学是学科。它很好！")
    expected = ["Dr. Bado paid $3.50.", "It was late!", "A title", "数学是学科。", "它很好！"]
    assert [sentence.strip() for sentence in found] == expected


@pytest.mark.parametrize("sentence", ["The cat sat down. ", "这是一个比较长的句子，它有两个部分。"])
def test_a_very_long_line_is_split_like_a_short_one(sentence):
    assert split_sentences(sentence * 1_300) == [sentence] * 1_300


@given(st.text(st.characters(exclude_categories=["Cs", "Cc"]) | st.sampled_from('. "(?\n')))
def test_splitting_loses_no_text(text):
    assert "".join("".join(split_sentences(text)).split()) == "".join(text.split())


def test_memory_stays_level_as_the_corpus_and_the_passes_grow(write, prepared, prose, monkeypatch):
    monkeypatch.setattr("heedful.preprocessing.storage.spool.CHUNK_CHARACTERS", 10_000)
    monkeypatch.setattr("heedful.preprocessing.instances.builder._TOKENS_AT_ONCE", 2**13)
    monkeypatch.setattr("heedful.preprocessing.readers.files._PROBE_BYTES", 10_000)
    small, large = write("small", prose(20, 50)), write("large", prose(200, 50))
    vocabulary = str(prepared(PretrainingStage, input=small).path)

    def peak(**options):
        tracemalloc.start()
        try:
            prepared(PretrainingStage, vocabulary=vocabulary, **options)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    baseline = peak(input=small)
    assert peak(input=large) < 1.5 * baseline
    assert peak(input=small, dupe_factor=10) < 1.5 * baseline


@pytest.mark.parametrize("language", ["de", "German", "de-CH"])
def test_sentences_are_split_by_the_rules_of_the_language(corpus, records, language):
    first = "Am 3. Oktober kam z. B. Dr. Meier nach Hause."
    assert len(split_sentences(first)) > 1
    text = "\n\n".join(f"{first} Er schlief {n} Stunden." for n in range(12))
    folder = corpus(text, language=language, valid_size=0)
    assert folder.settings["language"] == "de"
    segments = (" ".join(unmasked(record)).split("[SEP]")[0] for record in records(folder))
    assert {segment.split()[-2] for segment in segments} <= {"hause", "stunden"}


@pytest.mark.parametrize("language", [None, "fr"])
@pytest.mark.parametrize("space", ["\xa0", "\u2009", "\u3000"])
def test_any_space_may_stand_before_a_full_stop(language, space):
    assert split_sentences(f"Plan B{space}. Oui.", language) == split_sentences(
        "Plan B . Oui.", language
    )


def test_an_unknown_language_is_refused(corpus):
    with pytest.raises(InputError, match=r"language=Klingon is unknown.*ISO 639"):
        corpus("A.\nB.\n\nC.\nD.\n", language="Klingon")
