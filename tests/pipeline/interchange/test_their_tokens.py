"""Our ids are those of transformers, in both directions."""

import json

import pytest
import transformers

from heedful.pipeline.interchange.folder import load_model
from heedful.pipeline.interchange.huggingface_export import export_huggingface
from heedful.preprocessing.instances.masking import Masker
from heedful.preprocessing.tokenization.importing import import_vocabularies
from heedful.preprocessing.tokenization.training import train_wordpiece

TEXTS = ["[E1] the cat [/E1]see[E1]dog", "[e1] COVID and covid", "a[unused1] b"]
MARKERS = ["[E1]", "[/E1]", "[unused1]"]


def ids_of(tokenizer, texts):
    return tokenizer(texts, add_special_tokens=False)["input_ids"]


@pytest.mark.parametrize("form", ["tokenizer.json", "added_tokens_decoder", "added_tokens.json"])
def test_tokens_that_the_author_added_stay_whole(their_bert, tmp_path, form):
    _, folder = their_bert("BertForMaskedLM", vocab_size=300)
    with (folder / "vocab.txt").open("a") as entries:
        entries.write("[unused1]\n")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokenizer.add_special_tokens({"additional_special_tokens": MARKERS})
    tokenizer.add_tokens(["covid"])
    if form == "tokenizer.json":
        tokenizer.save_pretrained(folder)
    elif form == "added_tokens_decoder":
        added = {id_: token.__getstate__() for id_, token in tokenizer.added_tokens_decoder.items()}
        (folder / "tokenizer_config.json").write_text(json.dumps({form: added}))
    else:
        added = {token: tokenizer.vocab[token] for token in ("[E1]", "[/E1]", "covid")}
        (folder / form).write_text(json.dumps(added))
        specials = {"additional_special_tokens": MARKERS}
        (folder / "special_tokens_map.json").write_text(json.dumps(specials))
    model, expected = load_model(folder), ids_of(tokenizer, TEXTS)
    assert model.vocabulary.encode(TEXTS) == expected
    assert tokenizer.sep_token_id not in model.vocabulary.encode(["[SEP]"])[0]
    may_be_masked = Masker.create(model.vocabulary, 0.15, False).is_ordinary
    assert not may_be_masked[tokenizer.convert_tokens_to_ids(MARKERS)].any()
    assert may_be_masked[tokenizer.vocab["covid"]]

    (out := tmp_path / "out").mkdir()
    export_huggingface(model, out)
    again = transformers.AutoTokenizer.from_pretrained(out)
    assert ids_of(again, TEXTS) == expected == import_vocabularies(out)[0].encode(TEXTS)
    assert set(again.all_special_tokens) == set(tokenizer.all_special_tokens)


def test_a_repeated_entry_of_a_models_vocabulary_has_its_last_id(their_bert):
    _, folder = their_bert("BertModel", vocab_size=300)
    with (folder / "vocab.txt").open("a") as entries:
        entries.write("cat\nlast\n")
    tokenizer, texts = transformers.AutoTokenizer.from_pretrained(folder), ["the cat last"]
    from_entries = load_model(folder).vocabulary
    tokenizer.save_pretrained(folder)
    for vocabulary in from_entries, load_model(folder).vocabulary:
        assert vocabulary.encode(texts) == ids_of(tokenizer, texts)
        assert len(vocabulary) == tokenizer.vocab["last"] + 1


@pytest.mark.parametrize("lowercase", [False, True])
def test_an_export_keeps_case_and_accents_in_every_class(trained, tmp_path, lowercase):
    texts, model = ["Python Raises TypeError", "Café café cafe 你好"], load_model(trained("bert"))
    model.vocabulary = train_wordpiece(
        texts, size=None, words=10, lowercase=lowercase, strip_accents=False
    )
    export_huggingface(model, tmp_path)
    for name in "AutoTokenizer", "BertTokenizer", "BertTokenizerFast", "BertTokenizerLegacy":
        tokenizer = getattr(transformers, name).from_pretrained(tmp_path)
        assert ids_of(tokenizer, texts) == model.vocabulary.encode(texts), name


def test_our_settings_do_not_outlive_further_work_in_transformers(tuned, tmp_path):
    export_huggingface(load_model(tuned("classification")), tmp_path)
    assert load_model(tmp_path).settings.items() >= {"max_length": 48, "label": "animal"}.items()
    transformers.AutoConfig.from_pretrained(tmp_path).save_pretrained(tmp_path)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path, model_max_length=100)
    tokenizer.save_pretrained(tmp_path)
    assert load_model(tmp_path).settings == {"max_length": 100, "windows": True}
