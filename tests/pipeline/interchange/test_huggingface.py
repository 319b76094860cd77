import json

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from torch.testing import assert_close

from heedful import lightning_modules
from heedful.pipeline.inference.predictor import Predictor
from heedful.pipeline.interchange.folder import load_model
from heedful.preprocessing.errors import InputError

TEXTS = ["The small dog can see my cat.", "Cafe\u0301 你好 route 7", "a"]


def rewrite(folder, change):
    tensors = load_file(folder / "model.safetensors")
    save_file(change({k: v.clone() for k, v in tensors.items()}), folder / "model.safetensors")


def exported(heedful, checkpoint, out, auto):
    heedful("export", f"checkpoint={checkpoint}", "format=huggingface", f"out={out}")
    network, loading = getattr(transformers, auto).from_pretrained(out, output_loading_info=True)
    assert not any(loading.values()), loading
    return network, transformers.AutoTokenizer.from_pretrained(out)


@torch.no_grad()
def outputs(network, tokenizer, *texts):
    return network(**tokenizer(*texts, return_tensors="pt"))


def test_an_imported_classifier_gives_their_probabilities_for_texts_and_cut_pairs(their_bert):
    names = {0: "z", 1: "y", 2: "x"}
    theirs, folder = their_bert("BertForSequenceClassification", id2label=names)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    pairs = [("dog " * a, "my cat " * b) for a, b in ((3, 2), (60, 2), (5, 40), (40, 20), (50, 20))]
    inputs = [*((text,) for text in TEXTS), *pairs]
    cutting = load_model(folder)
    cutting.settings["windows"] = False
    found = Predictor.load(folder).predict(inputs[:-4]) + Predictor(cutting).predict(inputs[-4:])
    for texts, ours in zip(inputs, found, strict=True):
        encoded = tokenizer(*texts, truncation=True, max_length=48, return_tensors="pt")
        expected = theirs(**encoded).logits[0].softmax(0).tolist()
        assert ours["probabilities"] == pytest.approx(
            dict(zip("zyx", expected, strict=True)), abs=1e-5
        )


def test_a_bare_encoder_embeds_and_says_that_it_cannot_predict(their_bert, heedful):
    theirs, folder = their_bert("BertModel")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    states = [outputs(theirs, tokenizer, text).last_hidden_state[0] for text in TEXTS]
    ours = Predictor.load(folder)
    assert_close(torch.tensor(ours.embed(TEXTS)), torch.stack([each.mean(0) for each in states]))
    assert_close(
        torch.tensor(ours.embed(TEXTS, pooling="cls", normalize=True)),
        torch.stack([each[0] / each[0].norm() for each in states]),
    )
    assert ours.embed([]).shape == (0, 12)
    for verb in ("predict", "evaluate"):
        message = heedful.refuses(verb, f"checkpoint={folder}", f"input={folder}/vocab.txt")
        assert "no head for a task" in message


def test_attention_maps_are_theirs(their_bert, heedful, tmp_path):
    theirs, folder = their_bert("BertForMaskedLM", attn_implementation="eager")
    (tmp_path / "in.txt").write_text("the [MASK]\tsee\n")
    heedful("predict", f"checkpoint={folder}", f"input={tmp_path}/in.txt", f"attention={tmp_path}")
    drawn = json.loads((tmp_path / "1.json").read_text())
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    encoded = tokenizer("the [MASK]", "see", return_tensors="pt")
    expected = torch.cat(theirs(**encoded, output_attentions=True).attentions)
    assert drawn["source"] == ["[CLS]", "the", "[MASK]", "[SEP]", "see", "[SEP]"]
    assert_close(torch.tensor(drawn["weights"]), expected, atol=2e-5, rtol=0)
    assert (tmp_path / "1.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("form", ["gamma and beta", "pickle", "shards"])
def test_every_way_to_store_the_weights_gives_the_same_model(their_bert, form):
    theirs, folder = their_bert("BertForPreTraining")
    expected = {k: v.clone() for k, v in load_model(folder).network.state_dict().items()}
    if form == "gamma and beta":

        def older(name):
            return name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta")

        rewrite(folder, lambda tensors: {older(name): each for name, each in tensors.items()})
    else:
        (folder / "model.safetensors").unlink()
        if form == "pickle":
            torch.save(theirs.state_dict(), folder / "pytorch_model.bin")
        else:
            theirs.save_pretrained(folder, max_shard_size="5KB")
    assert_close(load_model(folder).network.state_dict(), expected, rtol=0, atol=0)


def test_a_pickle_of_anything_but_tensors_is_refused(their_bert):
    theirs, folder = their_bert("BertModel")
    (folder / "model.safetensors").unlink()
    torch.save(theirs.state_dict() | {"note": json.JSONDecoder}, folder / "pytorch_model.bin")
    with pytest.raises(InputError, match="holds more than tensors"):
        load_model(folder)


@pytest.mark.parametrize(
    "settings, message",
    [
        ({"model_type": "electra"}, "not a BERT: its model_type is electra"),
        ({"model_type": "roberta"}, r"lacks the weight roberta\.embeddings\.word_embeddings"),
        ({"hidden_act": "relu"}, "hidden_act=relu"),
        ({"position_embedding_type": "relative_key"}, "position_embedding_type=relative_key"),
        ({"num_hidden_layers": 3}, r"lacks the weight bert\.encoder\.layer\.2\."),
        ({"num_hidden_layers": 1}, r"has the weight bert\.encoder\.layer\.1\."),
        ({"num_hidden_layers": 10_000_000}, "far larger network than its weights"),
        ({"intermediate_size": 21}, r"\(20, 12\).*calls for \(21, 12\)"),
    ],
)
def test_weights_that_are_not_the_bert_of_their_config_are_refused(their_bert, settings, message):
    _, folder = their_bert("BertForPreTraining")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | settings))
    with pytest.raises(InputError, match=message):
        load_model(folder)


@pytest.mark.parametrize(
    "name, settings, left_out",
    [
        ("BertForMultipleChoice", {}, "classifier"),
        ("BertForNextSentencePrediction", {}, "cls.seq_relationship"),
        ("BertForMaskedLM", {"tie_word_embeddings": False}, "cls.predictions.decoder"),
    ],
)
def test_a_head_that_we_would_misread_is_left_out_by_name(
    their_bert, heedful, tmp_path, name, settings, left_out
):
    _, folder = their_bert(name, **settings)
    result = heedful.attempt(
        "export", f"checkpoint={folder}", "format=huggingface", f"out={tmp_path}/out"
    )
    assert result.status == 0 and "Left out" in result.err and left_out in result.err
    assert load_model(tmp_path / "out").task == "encoder"


def test_dropouts_that_we_do_not_keep_apart_are_named_in_training(their_bert, task_data, caplog):
    _, folder = their_bert("BertModel", classifier_dropout=0.3)
    data = task_data("tagging")
    with caplog.at_level("INFO", "heedful"):
        load_model(folder)
        assert "dropout" not in caplog.text
        lightning_modules(data, init=folder)
    assert "is also its classifier_dropout." in caplog.text


def test_our_pretrained_model_and_vocabulary_work_in_transformers(heedful, trained, tmp_path):
    theirs, tokenizer = exported(heedful, trained("bert"), tmp_path, "AutoModelForPreTraining")
    vocabulary = load_model(trained("bert")).vocabulary
    assert tokenizer(TEXTS, add_special_tokens=False)["input_ids"] == vocabulary.encode(TEXTS)
    assert tokenizer.backend_tokenizer.normalizer.normalize_str("E\u0301") == "\u00e9"
    pair = "the [MASK] can see my cat", "we laugh"
    (ours,) = Predictor.load(trained("bert")).predict([pair])
    expected = outputs(theirs, tokenizer, *pair)
    best = expected.prediction_logits[0, 2].softmax(0).topk(5)
    assert [each["token"] for each in ours["masks"][0]] == vocabulary.tokens(best.indices)
    assert_close(torch.tensor([each["probability"] for each in ours["masks"][0]]), best.values)
    assert_close(torch.tensor(ours["is_next"]), expected.seq_relationship_logits.softmax(1)[0, 0])
    assert load_model(tmp_path).vocabulary.fingerprint == vocabulary.fingerprint


def test_a_masked_lm_comes_back_without_an_untrained_head(heedful, their_bert, tmp_path):
    original, folder = their_bert("BertForMaskedLM")
    theirs, _ = exported(heedful, folder, tmp_path / "out", "AutoModelForMaskedLM")
    assert_close(theirs.state_dict(), original.state_dict(), rtol=0, atol=0)
    assert "is_next" not in Predictor.load(folder).predict([("a", "b")])[0]


def test_an_exported_classifier_has_our_labels_and_probabilities(heedful, tuned, tmp_path):
    run = tuned("classification")
    theirs, tokenizer = exported(heedful, run, tmp_path, "AutoModelForSequenceClassification")
    for text, ours in zip(TEXTS, Predictor.load(run).predict(TEXTS), strict=True):
        expected = outputs(theirs, tokenizer, text).logits[0].softmax(0).tolist()
        by_name = {theirs.config.id2label[number]: p for number, p in enumerate(expected)}
        assert ours["probabilities"] == pytest.approx(by_name, abs=1e-5)


def test_an_exported_regressor_answers_in_the_units_of_the_labels(heedful, tuned, tmp_path):
    run, pair = tuned("regression"), ("the dog", "huge my cat")
    theirs, tokenizer = exported(heedful, run, tmp_path, "AutoModelForSequenceClassification")
    value = outputs(theirs, tokenizer, *pair).logits.item()
    assert value > 1000
    for checkpoint in (run, tmp_path):
        assert Predictor.load(checkpoint).predict([pair]) == [{"value": pytest.approx(value, 1e-5)}]


def test_an_exported_tagger_gives_our_tags(heedful, tuned, tmp_path):
    run = tuned("tagging")
    theirs, tokenizer = exported(heedful, run, tmp_path, "AutoModelForTokenClassification")
    for text, ours in zip(TEXTS, Predictor.load(run).predict(TEXTS), strict=True):
        best, words = (
            outputs(theirs, tokenizer, text).logits[0].argmax(1),
            tokenizer(text).word_ids(),
        )
        firsts = [words.index(word) for word in range(words[-2] + 1)]
        assert ours["tags"] == [theirs.config.id2label[best[at].item()] for at in firsts]


def test_an_exported_answerer_gives_our_answer(heedful, tuned, tmp_path):
    run, pair = tuned("squad"), ("Which way my cat 3?", "the dog can see. Route 4. we laugh")
    theirs, tokenizer = exported(heedful, run, tmp_path, "AutoModelForQuestionAnswering")
    (ours,), encoded = Predictor.load(run).predict([pair]), tokenizer(*pair)
    starts, ends = (each[0].softmax(0) for each in outputs(theirs, tokenizer, *pair).values())
    first, last = (encoded.char_to_token(at, sequence_index=1) for at in (17, 23))
    assert (ours["answer"], ours["start"], ours["end"]) == ("Route 4", 17, 24)
    assert ours["score"] == pytest.approx((starts[first] * ends[last]).item(), abs=1e-5)


def test_a_translator_is_not_exported_as_a_bert(heedful, trained, tmp_path):
    arguments = f"checkpoint={trained('gru')}", f"out={tmp_path}/out"
    assert "needs a BERT" in heedful.refuses("export", *arguments, "format=huggingface")
    assert "takes a BERT" in heedful.refuses("export", *arguments, "format=onnx")
    assert not (tmp_path / "out").exists()
