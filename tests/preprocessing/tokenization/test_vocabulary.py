import io
import json
import unicodedata

import pytest
import sentencepiece
from hypothesis import given, settings
from hypothesis import strategies as st

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.stages.pretraining import PretrainingStage
from heedful.preprocessing.tokenization.importing import import_vocabularies
from heedful.preprocessing.tokenization.loading import load_recorded, load_vocabulary
from heedful.preprocessing.tokenization.marian import MarianVocabulary
from heedful.preprocessing.tokenization.training import train_subwords, train_wordpiece, train_words
from heedful.preprocessing.tokenization.vocabulary import fingerprint_of

SCRIPTS = "año ano 한국어 がか हिंदी 你好 café"
SPECIALS_AS_TEXT = "type [SEP] or [MASK], then </s> and <pad> <end> <0x41>"
TRAINERS = [train_subwords, train_words, train_wordpiece]
TEXT = st.text(st.characters(exclude_categories=["Cs", "Cn", "Cc"]) | st.sampled_from(" a\t▁."))


def train(trainer, text=SCRIPTS, size=None, lowercase=False, strip_accents=False):
    return trainer([text], size=size, words=10, lowercase=lowercase, strip_accents=strip_accents)


@pytest.fixture(scope="module")
def trained():
    return {trainer: train(trainer, f"{SCRIPTS} {SPECIALS_AS_TEXT}") for trainer in TRAINERS}


@settings(max_examples=100)
@given(TEXT)
def test_subwords_give_any_text_back(trained, text):
    vocabulary = trained[train_subwords]
    decoded = vocabulary.decode(vocabulary.encode([text])[0])
    assert decoded == " ".join(unicodedata.normalize("NFC", text).split())


@given(st.lists(TEXT | st.sampled_from([SCRIPTS, "a \u0301 café", "a\x00 \x1f b"]), max_size=4))
def test_cached_words_give_the_ids_of_the_tokenizer_itself(trained, texts):
    for vocabulary in trained.values():
        encodings = vocabulary.tokenizer.encode_batch(texts, add_special_tokens=False)
        assert vocabulary.encode(texts) == [encoding.ids for encoding in encodings]


@pytest.mark.parametrize("trainer", TRAINERS)
def test_special_tokens_in_text_stay_text_after_saving(trained, tmp_path, trainer):
    trained[trainer].save(tmp_path / "tokenizer.json")
    vocabulary = load_vocabulary(tmp_path / "tokenizer.json")
    (ids,) = vocabulary.encode([SPECIALS_AS_TEXT])
    assert not set(ids) & set(vocabulary.special_ids)
    assert vocabulary.decode(ids).replace(" ", "") == SPECIALS_AS_TEXT.replace(" ", "")


@pytest.mark.parametrize("trainer", TRAINERS)
def test_accents_and_scripts_survive_lower_casing(trainer):
    vocabulary = train(trainer, lowercase=True)
    composed, decomposed = vocabulary.encode(
        [SCRIPTS.upper(), unicodedata.normalize("NFD", SCRIPTS)]
    )
    assert composed == decomposed
    assert vocabulary.decode(composed).replace(" ", "") == SCRIPTS.replace(" ", "")


@pytest.mark.parametrize("trainer", TRAINERS)
def test_accent_stripping_is_an_option_of_its_own_and_is_saved(tmp_path, trainer):
    train(trainer, "Año", strip_accents=True).save(tmp_path / "tokenizer.json")
    vocabulary = import_vocabularies(tmp_path)[0]
    assert vocabulary.decode(vocabulary.encode(["Año"])[0]) == "Ano"
    with pytest.raises(InputError, match="lowercase=true contradicts"):
        import_vocabularies(tmp_path, lowercase=True)


@pytest.mark.parametrize("trainer", TRAINERS)
def test_training_twice_gives_the_same_vocabulary(prose, trainer):
    first, second = (train(trainer, prose(10), size=400) for _ in range(2))
    assert first.tokenizer.to_str() == second.tokenizer.to_str()


def test_a_vocabulary_file_follows_the_line_rule_and_its_own_config(write):
    entries = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a\u2028b", "\x85", "cafe", "café"]
    path = write("bert/vocab.txt", "\ufeff" + "\r\n".join(entries))
    assert import_vocabularies(path)[0].encode(["Café café"]) == [[7, 7]]
    write("bert/tokenizer_config.json", json.dumps({"do_lower_case": False}))
    assert import_vocabularies(path)[0].encode(["Café café"]) == [[1, 8]]


@pytest.mark.parametrize(
    "content, message",
    [
        ("[PAD]\n\ncat\ncat\n", "line 2 is blank"),
        ("[PAD]\ncat\ncat\n", "line 3 repeats the token 'cat' of line 2"),
        ("[PAD]\ncat\n", r"lacks the special tokens \[UNK\]"),
    ],
)
def test_ids_never_shift_silently(write, content, message):
    with pytest.raises(InputError, match=f"vocab.txt.* {message}"):
        import_vocabularies(write("vocab.txt", content))


def test_the_fingerprint_tells_order_and_text_options(bert_entries):
    def fingerprint(*entries, **options):
        return import_vocabularies(bert_entries(*entries), **options)[0].fingerprint

    assert fingerprint("a", "b") == fingerprint("a", "b")
    assert fingerprint("a", "b") != fingerprint("b", "a")
    assert fingerprint("a", "b") != fingerprint("a", "b", lowercase=False)


def test_text_in_another_script_gets_a_warning(write, prepared, bert_entries, caplog):
    path = write("korean.txt", "한국어 a\n한국어\n\n한국어\n한국어\n")
    prepared(PretrainingStage, input=path, vocabulary=bert_entries("a"))
    assert f"92.3% of the characters of {path} are unknown" in caplog.text


def test_a_recorded_vocabulary_opens_after_tokenizers_gains_an_option(trained, tmp_path):
    older = json.loads(trained[train_subwords].tokenizer.to_str())
    del older["model"]["ignore_merges"]  # as from a release without it
    (file := tmp_path / "tokenizer.json").write_text(json.dumps(older), encoding="utf-8")
    recorded = fingerprint_of(json.dumps(older))
    vocabulary = load_recorded(file, recorded, tmp_path / "config.json")
    assert vocabulary.fingerprint == trained[train_subwords].fingerprint != recorded
    with pytest.raises(InputError, match=r"not the vocabulary that .*config\.json records"):
        load_recorded(file, trained[train_words].fingerprint, tmp_path / "config.json")


def test_marian_reads_punctuation_that_it_lacks_as_ascii_and_keeps_what_it_has():
    model, lines = io.BytesIO(), ['"yes" it\'s so, no.', "so。"]
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines), model_writer=model, model_type="char", minloglevel=2
    )
    entries = ["</s>", "<unk>", *sorted({*"".join(lines), "▁"} - {" "}), "<pad>"]
    vocabulary = MarianVocabulary(model.getvalue(), entries, is_target=False)
    text = "“yes” it’s so、 no。"
    (ids,) = vocabulary.encode([text])
    assert vocabulary.decode(ids) == '"yes" it\'s so, no。'
    assert "".join(text[start:end] for start, end in vocabulary.spans(text)) == text
