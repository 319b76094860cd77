import numpy as np
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.instances.masking import Masker
from heedful.preprocessing.stages.pretraining import PretrainingStage
from heedful.preprocessing.tokenization.importing import import_vocabularies
from heedful.preprocessing.tokenization.template import BERT_SPECIALS


def target_sets(bert_entries, text, whole_word=True):
    """The sets of positions that are targets in 200 draws."""
    tokens = text.split()
    vocabulary = import_vocabularies(bert_entries(*sorted(set(tokens) - set(BERT_SPECIALS.all))))[0]
    ids = np.tile([vocabulary.tokenizer.token_to_id(token) for token in tokens], 200)
    starts = np.tile([not token.startswith("##") for token in tokens], 200) if whole_word else None
    masker = Masker.create(vocabulary, 0.15, whole_word)
    masked = masker.mask(ids, np.full(200, len(tokens)), starts, np.arange(200), seed=0, epoch=0)
    rows, positions = np.divmod(masked.positions, len(tokens))
    return {tuple(positions[rows == row].tolist()) for row in range(200)}


@pytest.mark.parametrize(
    "text, expected",
    [
        ("[CLS] un ##fold ##ed map [SEP]", {(1, 2, 3), (4,)}),
        ("[CLS] ##fold ##ed map [SEP]", {(1, 2), (3,)}),
        ("[CLS] un [SEP] ##fold ##ed [SEP]", {(1,), (3, 4)}),
        ("[CLS] un ##fold ##ed ##ed ##ed [SEP]", {(1, 2, 3, 4, 5)}),
    ],
)
def test_all_pieces_of_a_word_are_targets_or_none(bert_entries, text, expected):
    assert target_sets(bert_entries, text) == expected


@pytest.mark.parametrize("whole_word", [False, True])
def test_the_shortest_record_still_has_a_target(bert_entries, whole_word):
    assert target_sets(bert_entries, "[CLS] [UNK] a [SEP]", whole_word) == {(2,)}


def test_a_record_of_unknown_words_still_has_a_target(write, prepared, records, bert_entries):
    options = {"vocabulary": bert_entries("a"), "next_sentence": False}
    (record,) = records(prepared(PretrainingStage, input=write("a", "한국어"), **options))
    assert record["masked_lm_labels"] == ["[UNK]"]


def test_chinese_words_come_from_a_segmenter(write, prepared, records, bert_entries):
    options = {"vocabulary": bert_entries(*"我们学习数", "##a"), "next_sentence": False}
    path = write("a", "我们学习数学")
    found = records(
        prepared(PretrainingStage, input=path, whole_word=True, dupe_factor=30, **options)
    )
    assert {"".join(record["masked_lm_labels"]) for record in found} == {"我们", "学习", "数学"}


def test_whole_words_need_a_vocabulary_that_marks_them(write, prepared):
    entries = {entry: id_ for id_, entry in enumerate([*BERT_SPECIALS.all, "a", "b"])}
    tokenizer = Tokenizer(models.BPE(entries, [], unk_token="[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    options = {"vocabulary": write("tokenizer.json", tokenizer.to_str()), "whole_word": True}
    with pytest.raises(InputError, match="marks word boundaries"):
        prepared(PretrainingStage, input=write("a", "ab\nb\n\nba\na"), **options)


@pytest.mark.parametrize("whole_word", [False, True])
def test_masks_depend_on_seed_pass_and_record_alone(write, prepared, prose, whole_word):
    options = {"vocab_size": 150, "seed": 3, "whole_word": whole_word}
    folder = prepared(PretrainingStage, input=write("a", prose(10)), **options)
    masker, split, indices = Masker.of(folder), folder.train, np.array([7, 0, 3])

    def draw(indices, seed=3, epoch=1):
        return masker.draw(split, indices, seed=seed, epoch=epoch)

    stored, fresh = masker.stored(split, indices), draw(indices)
    assert stored.tokens.tolist() == [t for row in split.values("tokens", indices) for t in row]
    np.testing.assert_equal(draw(indices, epoch=0), stored)
    assert fresh.tokens.tolist() == [t for index in indices for t in draw([index]).tokens]
    assert fresh.positions.tolist() != stored.positions.tolist()
    assert fresh.positions.tolist() != draw(indices, seed=4).positions.tolist()
    for masked in (stored, fresh):
        masked.tokens[masked.positions] = masked.labels
    np.testing.assert_equal(fresh.tokens, stored.tokens)
