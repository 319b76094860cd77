import pytest
from hypothesis import given
from hypothesis import strategies as st

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.prepare import prepare
from heedful.preprocessing.reporting.summary import summarize
from heedful.preprocessing.stages.translation import TranslationStage
from heedful.preprocessing.tokenization.extending import extended, extends, pieces_of_new_entries
from heedful.preprocessing.tokenization.importing import import_vocabularies
from heedful.preprocessing.tokenization.training import train_subwords, train_words

RULES = {"size": 400, "words": 0, "lowercase": False, "strip_accents": False}
TEXT = "the cat sat on a mat, 你好 世界. " * 3
SUBWORDS = train_subwords([TEXT], **RULES)
WORDS = st.lists(st.text("catmé", min_size=1) | st.text("你好世猫", min_size=1), min_size=1)


@given(WORDS, st.text("cat mé,(你好世猫"))
def test_a_translators_new_words_are_one_token_and_text_still_survives(words, text):
    new = extended(SUBWORDS, words)
    assert extends(new, SUBWORDS)
    assert all(len(ids) == 1 for ids in new.encode([word for word in words if word < "你"]))
    assert all(len(ids) <= 2 for ids in new.encode(words))  # with a mark for the space
    assert new.decode(new.encode([text])[0]) == " ".join(text.split())
    others = ["the sofa, on that"]
    assert new.encode(others) == SUBWORDS.encode(others)


def test_a_chinese_word_is_found_within_a_sentence():
    new = extended(SUBWORDS, ["熊猫们"])
    assert "熊猫们" in new.tokens(new.encode(["我爱熊猫们啊"])[0])


def test_whole_words_gain_an_entry():
    new = extended(train_words([TEXT], **RULES), ["dog"])
    assert new.decode(new.encode(["dog, fox"])[0]) == "dog, ⁇"


def test_wordpiece_takes_whole_words_and_no_special_token(bert_entries):
    old = import_vocabularies(bert_entries("a", "b", "##a", "##b", "你", "好", "[", "]"))[0]
    new = extended(old, ["AB", "ab", "a", "[SEP]", "[mask]", "你好", "a b", "[E1]", "\u200b"])
    ab, hello, a_b, marker = range(len(old), len(new))
    kept = old.encode(["aba [SEP] [MASK]"])[0]
    (ids,) = new.encode(["Ab a b ab你好你好[E1]aba [SEP] [MASK]"])
    assert ids == [ab, a_b, ab, hello, hello, marker, *kept]
    assert list(map(old.tokens, pieces_of_new_entries(new, old)))[:2] == [
        ["a", "##b"],
        ["你", "好"],
    ]
    other = import_vocabularies(bert_entries("b", "a", "##a", "##b", "你", "好", "[", "]"))[0]
    assert extends(new, old) and not extends(old, new) and not extends(new, other)


def test_prepare_says_how_the_vocabulary_fits_and_knows_its_words(write, prepared, tmp_path):
    SUBWORDS.save(tmp_path / "tokenizer.json")
    settings = {"input": write("a.tsv", "the xy\tcat xy\n"), "vocabulary": str(tmp_path)}
    plain = prepared(TranslationStage, **settings)
    assert "2.00 tokens a word" in summarize(plain.report)  # a mark and two bytes for xy
    folder = prepared(TranslationStage, **settings, add_tokens=write("words", "\ufeff xy\r\n\r\n"))
    assert "1.00 tokens a word" in summarize(folder.report)
    for content, message in ("yx", "changed: .*add_tokens"), ("a\nb\t3", "line 2"), ("\n", "empty"):
        words = write("words", content)
        with pytest.raises(InputError, match=message):
            prepare(TranslationStage(**settings, add_tokens=words, out=str(folder.path)))
