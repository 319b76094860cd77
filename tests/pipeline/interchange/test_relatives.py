"""RoBERTa, XLM-R, DistilBERT and ModernBERT, against small random models of transformers."""

import json
import shutil
from functools import cache
from itertools import chain, product

import numpy as np
import onnxruntime
import pytest
import torch
import transformers
from tokenizers import (
    AddedToken,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)
from torch.testing import assert_close

from heedful.pipeline.inference.encoding import TextEncoder
from heedful.pipeline.inference.predictor import Predictor
from heedful.pipeline.interchange.folder import load_model
from heedful.pipeline.interchange.huggingface_export import export_huggingface
from heedful.pipeline.interchange.onnx_export import export_onnx
from heedful.pipeline.tasks.pretraining import PretrainingTask
from heedful.pipeline.training.initialising.new_model import architecture_for, new_model
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.instances.sentences import SentenceEncoder
from heedful.preprocessing.readers.queries import Query
from heedful.preprocessing.stages.squad import Answered, SquadStage
from heedful.preprocessing.storage.prepared import PreparedFolder
from heedful.preprocessing.tokenization.importing import import_vocabularies
from heedful.preprocessing.tokenization.loading import load_vocabulary

FAMILIES = "Roberta", "XLMRoberta", "ModernBert", "DistilBert"
HEADS = "ForMaskedLM", "ForSequenceClassification", "ForQuestionAnswering", "ForTokenClassification"
SPECIALS = ["<s>", "<pad>", "</s>", "<unk>"]
TEXTS = ["The small dog can see my cat.", " Café  你好\troute 7 😀 ", "a"]
POSITIONS = 48
CPU = "trainer.accelerator=cpu", "trainer.precision=32-true"


def modernbert_tokenizer(lines):
    """As the published one: runs of spaces are tokens, and the special ones come last."""
    made, alphabet = Tokenizer(models.BPE()), pre_tokenizers.ByteLevel.alphabet()
    made.normalizer, made.decoder = normalizers.NFC(), decoders.ByteLevel()
    made.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    trainer = trainers.BpeTrainer(vocab_size=400, initial_alphabet=alphabet, show_progress=False)
    made.train_from_iterator(lines, trainer)
    made.add_tokens(["  "])
    names = {f"{name}_token": f"[{name.upper()}]" for name in ("unk", "cls", "sep", "pad", "mask")}
    made.add_special_tokens([AddedToken(each, lstrip=each == "[MASK]") for each in names.values()])
    ids = [(each, made.token_to_id(each)) for each in ("[CLS]", "[SEP]")]
    made.post_processor = processors.TemplateProcessing(
        "[CLS] $A [SEP]", "[CLS] $A [SEP] $B [SEP]", ids
    )
    inputs = ["input_ids", "attention_mask"]
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=made, model_input_names=inputs, **names
    )


def new_tokenizer(family, lines, entries):
    if family == "DistilBert":
        return transformers.DistilBertTokenizer({entry: n for n, entry in enumerate(entries)})
    if family == "ModernBert":
        return modernbert_tokenizer(lines)
    mask = AddedToken("<mask>", lstrip=True, special=True)
    options = {"special_tokens": [*SPECIALS, "<mask>"], "show_progress": False}
    if family == "Roberta":
        made, alphabet = Tokenizer(models.BPE()), pre_tokenizers.ByteLevel.alphabet()
        made.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        trainer = trainers.BpeTrainer(vocab_size=400, initial_alphabet=alphabet, **options)
        made.train_from_iterator(lines, trainer)
        model = json.loads(made.to_str())["model"]
        merges = list(map(tuple, model["merges"]))
        return transformers.RobertaTokenizer(model["vocab"], merges, mask_token=mask)
    words = {f"▁{word}" for line in lines for word in line.split() if word.isalpha()}
    pieces = sorted({*words, *"".join(lines).replace(" ", "▁"), *"</>,你好éC"})
    scored = [(piece, -5 - n / 7) for n, piece in enumerate(pieces)]
    return transformers.XLMRobertaTokenizer(
        [*((token, 0.0) for token in SPECIALS), *scored, ("<mask>", 0.0)], mask_token=mask
    )


@pytest.fixture(scope="module")
def relative(texts, task_texts, tmp_path_factory):
    """The network, tokenizer and folder of a family with a head. Do not change them."""
    lines = (texts / "train.en").read_text().splitlines()
    entries = (task_texts / "vocab.txt").read_text().splitlines()
    tokenizer_of = cache(lambda family: new_tokenizer(family, lines, entries))

    @cache
    def saved(family, head):
        tokenizer, folder = tokenizer_of(family), tmp_path_factory.mktemp(family)
        if family == "DistilBert":
            sizes = {"dim": 12, "n_heads": 3, "hidden_dim": 20, "n_layers": 2}
            sizes |= {"max_position_embeddings": POSITIONS}
        elif family == "ModernBert":  # local layers, in the middle and last, see less than a text
            sizes = {"hidden_size": 12, "num_attention_heads": 3, "intermediate_size": 20}
            sizes |= {"num_hidden_layers": 4, "max_position_embeddings": POSITIONS}
            sizes |= {"local_attention": 6, "global_attn_every_n_layers": 2, "local_rope_theta": 50}
            sizes |= {"classifier_pooling": "mean", "pad_token_id": tokenizer.pad_token_id}
            sizes |= {f"{name}_token_id": None for name in ("bos", "eos", "cls", "sep")}
        else:
            sizes = {"hidden_size": 12, "num_attention_heads": 3, "intermediate_size": 20}
            sizes |= {"num_hidden_layers": 2, "max_position_embeddings": POSITIONS + 2}
            sizes |= {"type_vocab_size": 1, "layer_norm_eps": 1e-5}
        config = getattr(transformers, f"{family}Config")(
            vocab_size=len(tokenizer),
            id2label={0: "B-X", 1: "I-Y"},
            attn_implementation="eager",
            **sizes,
        )
        torch.manual_seed(0)
        network = getattr(transformers, family + head)(config).eval().requires_grad_(False)
        for weight in network.parameters():
            weight += 0.3 * torch.randn_like(weight)
        network.save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        return network, tokenizer, folder

    return saved


def outputs(network, tokenizer, *texts, **options):
    with torch.no_grad():
        return network(**tokenizer(*texts, return_tensors="pt", **options))


def records(heedful, data):
    lines = heedful("inspect", f"data={data}", "format=jsonl", "limit=null").splitlines()
    return list(map(json.loads, lines))


@pytest.mark.parametrize("family", FAMILIES)
def test_a_classifier_gives_their_ids_and_probabilities_for_texts_and_cut_pairs(relative, family):
    theirs, tokenizer, folder = relative(family, "ForSequenceClassification")
    pairs = [("dog " * a, "my cat " * b) for a, b in ((3, 2), (60, 2), (5, 40), (50, 20))]
    inputs = [*((text,) for text in TEXTS), *pairs]
    vocabulary = import_vocabularies(folder)[0]
    cutting = load_model(folder)
    cutting.settings["windows"] = False
    found = Predictor.load(folder).predict(inputs[:-3]) + Predictor(cutting).predict(inputs[-3:])
    for texts, ours in zip(inputs, found, strict=True):
        assert vocabulary.template.frame(*vocabulary.encode(texts)) == tokenizer(*texts).input_ids
        logits = outputs(theirs, tokenizer, *texts, truncation=True, max_length=POSITIONS).logits
        assert_close(torch.tensor([[*ours["probabilities"].values()]]), logits.softmax(1))


@pytest.mark.parametrize("family", FAMILIES)
def test_masks_are_filled_as_by_them_under_either_name(relative, family):
    theirs, tokenizer, folder = relative(family, "ForMaskedLM")
    text = "the {} can see my {}."
    own = text.format(*[tokenizer.mask_token] * 2)
    is_mask = torch.tensor(tokenizer(own).input_ids) == tokenizer.mask_token_id
    best = outputs(theirs, tokenizer, own).logits[0, is_mask].softmax(1).topk(5)
    ours, as_in_bert = Predictor.load(folder).predict([own, text.format("[MASK]", "[MASK]")])
    for masks in ours["masks"], as_in_bert["masks"]:
        for fillers, ids, values in zip(masks, best.indices, best.values, strict=True):
            assert [each["token"] for each in fillers] == tokenizer.convert_ids_to_tokens(ids)
            assert_close(torch.tensor([each["probability"] for each in fillers]), values)
            if family != "DistilBert":
                assert fillers[0]["text"] == tokenizer.decode(ids[:1]).strip()


@pytest.mark.parametrize("family", FAMILIES)
def test_a_bare_encoder_has_their_states_and_attention(relative, family):
    theirs, tokenizer, folder = relative(family, "Model")
    encoded = tokenizer(TEXTS[0], return_tensors="pt")
    expected = theirs(**encoded, output_attentions=True)
    embedded = Predictor.load(folder).embed(TEXTS[:1])
    assert_close(torch.tensor(embedded), expected.last_hidden_state.mean(1))
    drawn = TextEncoder(load_model(folder)).attention(encoded.input_ids[0].tolist())
    assert_close(torch.tensor(drawn.weights), torch.cat(expected.attentions))


@pytest.mark.parametrize("family", FAMILIES)
def test_a_tagger_reads_words_as_they_do_and_parts_them_from_punctuation(relative, family):
    theirs, _, folder = relative(family, "ForTokenClassification")
    spacing = {} if family == "ModernBert" else {"add_prefix_space": True}  # which RoBERTa's needs
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **spacing)
    text, words = " Café,\nmy  😀 cat.", ["Café", ",", "my", "😀", "cat", "."]
    numbers = tokenizer(words, is_split_into_words=True).word_ids()
    best = outputs(theirs, tokenizer, words, is_split_into_words=True).logits[0].argmax(1).tolist()
    tags = [theirs.config.id2label[best[numbers.index(n)]] for n in range(len(words))]
    raw, split = Predictor.load(folder).predict([text, words])
    assert (raw["words"], raw["tags"]) == (split["words"], split["tags"]) == (words, tags)
    assert raw["entities"]
    for entity, same in zip(raw["entities"], split["entities"], strict=True):
        assert text[entity["start"] : entity["end"]] == entity["text"] == entity["text"].strip()
        assert "".join(entity["text"].split()) == "".join(same["text"].split())


@pytest.mark.parametrize("family", FAMILIES)
def test_an_answer_is_the_span_that_their_logits_and_offsets_give(relative, family):
    theirs, tokenizer, folder = relative(family, "ForQuestionAnswering")
    pair = "my cat?", "the dog can see a cat"
    encoded = tokenizer(*pair, return_offsets_mapping=True)
    starts, ends = (each[0].softmax(0) for each in outputs(theirs, tokenizer, *pair).values())
    context = [at for at, number in enumerate(encoded.sequence_ids()) if number == 1]
    score, first, last = max(
        (starts[a] * ends[b], a, b) for a in context for b in context if a <= b
    )
    (ours,), spans = Predictor.load(folder).predict([pair]), encoded.offset_mapping
    assert ours["answer"] == pair[1][spans[first][0] : spans[last][1]].strip()
    assert ours["answer"] == pair[1][ours["start"] : ours["end"]]
    assert ours["score"] == pytest.approx(score.item(), abs=1e-6)


@pytest.mark.parametrize("family", FAMILIES[:3])
@pytest.mark.parametrize("answer", ["你好", "Café", "my cat", "dog"])
def test_an_answer_is_marked_by_exactly_its_tokens(relative, family, answer):
    vocabulary = import_vocabularies(relative(family, "Model")[2])[0]
    context = "dog 😀  你好, Café\n my cat."
    record = Answered("q", "the?", context, [answer], context.index(answer))
    encoded = SquadStage().encode(vocabulary, {}, [record])
    (_, first, last), tokens = *encoded.targets, *encoded.tokens
    assert vocabulary.decode(tokens[first : last + 1]) == answer


@pytest.mark.parametrize("family", FAMILIES[:2])
def test_a_special_token_in_a_text_stays_text(relative, family, tmp_path):
    vocabulary = import_vocabularies(relative(family, "Model")[2])[0]
    text = "a </s> <s>cat<mask> <pad>"
    (ids,) = vocabulary.encode([text])
    assert not set(ids) & set(vocabulary.special_ids) and vocabulary.decode(ids) == text
    vocabulary.save(tmp_path / "tokenizer.json")
    for again in load_vocabulary(tmp_path / "tokenizer.json"), import_vocabularies(tmp_path)[0]:
        assert again.fingerprint == vocabulary.fingerprint


def test_a_roberta_from_before_tokenizer_json_has_the_same_ids(relative, tmp_path):
    _, tokenizer, _ = relative("Roberta", "Model")
    tokenizer.backend_tokenizer.model.save(str(tmp_path))
    expected = tokenizer(TEXTS, add_special_tokens=False).input_ids
    assert import_vocabularies(tmp_path)[0].encode(TEXTS) == expected
    (tmp_path / "tokenizer_config.json").write_text('{"add_prefix_space": true}')
    spacing = import_vocabularies(tmp_path)[0]
    assert spacing.encode(["my"]) == spacing.encode([" my"])
    (tmp_path / "merges.txt").write_text("no such\n")
    with pytest.raises(InputError, match=r"Cannot read .*merges\.txt as BPE"):
        import_vocabularies(tmp_path)


@pytest.mark.parametrize("family", FAMILIES[:3])
def test_sentences_join_to_the_ids_of_their_document_and_know_their_words(relative, family):
    _, tokenizer, folder = relative(family, "Model")
    vocabulary = import_vocabularies(folder)[0]
    document = "My cat can see. The Cacao dog, a fly. We see"
    made = SentenceEncoder(vocabulary, True, 99)([document])
    assert made.ids.tolist() == tokenizer(document, add_special_tokens=False).input_ids
    words = np.split(made.ids, np.flatnonzero(made.word_starts[1:]) + 1)
    expected = document.replace(".", " .").replace(",", " ,").split()
    assert list(map(vocabulary.decode, words)) == expected and len(made.lengths) == 3
    made = SentenceEncoder(vocabulary, True, 99)(["a你好你好"])
    words = np.split(made.ids, np.flatnonzero(made.word_starts[1:]) + 1)
    assert list(map(vocabulary.decode, words)) == ["a", "你好", "你好"]


@pytest.mark.parametrize(
    "family, head",
    [
        *product(["Roberta", "ModernBert", "DistilBert"], [*HEADS, "Model"]),
        ("XLMRoberta", HEADS[0]),
    ],
)
def test_an_export_is_the_model_that_was_imported(relative, tmp_path, family, head):
    original, _, folder = relative(family, head)
    model = load_model(folder)
    export_huggingface(model, tmp_path)
    again, loading = getattr(
        transformers, f"AutoModel{head.removeprefix('Model')}"
    ).from_pretrained(tmp_path, output_loading_info=True)
    assert not any(loading.values()) and again.config.architectures == [family + head]
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path)
    batch = TEXTS, ["my cat"] * len(TEXTS)
    visible = tokenizer(*batch, padding=True, return_tensors="pt").attention_mask.bool()
    ours, theirs = (outputs(each, tokenizer, *batch, padding=True)[0] for each in (again, original))
    rows = slice(None) if head == "ForSequenceClassification" else visible
    assert_close(ours[rows], theirs[rows])
    vocabulary, words = model.vocabulary, TEXTS[0].split()
    if head == "ForTokenClassification":
        ids = [id_ for word in vocabulary.encode_words(words) for id_ in word]
        assert tokenizer(words, is_split_into_words=True).input_ids[1:-1] == ids
    else:
        pair = vocabulary.template.frame(*vocabulary.encode(TEXTS[:2]))
        assert tokenizer(*TEXTS[:2]).input_ids == pair
    back = load_model(tmp_path)
    assert back.vocabulary.fingerprint == vocabulary.fingerprint
    assert back.architecture == model.architecture


@pytest.mark.parametrize("family", FAMILIES[2:])
def test_a_graph_takes_what_its_tokenizer_gives(relative, tmp_path, family):
    theirs, _, folder = relative(family, "ForSequenceClassification")
    export_onnx(load_model(folder), tmp_path)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path)
    encoded = tokenizer(TEXTS, ["my cat"] * len(TEXTS), padding=True, return_tensors="pt")
    assert set(encoded) == {"input_ids", "attention_mask"}
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    (logits,) = session.run(None, {key: each.numpy() for key, each in encoded.items()})
    np.testing.assert_allclose(logits, theirs(**encoded).logits, atol=1e-4, strict=True)


@pytest.mark.parametrize("family", ["Roberta", "ModernBert", "DistilBert"])
def test_pretraining_goes_on_with_masked_tokens_alone(heedful, relative, texts, tmp_path, family):
    _, tokenizer, folder = relative(family, "ForMaskedLM")
    data, run = tmp_path / "data", tmp_path / "run"
    preparing = "prepare", "task=pretraining", f"input={texts}/documents.txt", "max_length=64"
    heedful(*preparing, f"vocabulary={folder}", f"out={data}")
    assert {each["tokens"].count(tokenizer.sep_token) for each in records(heedful, data)} == {1}
    before = json.loads(heedful("evaluate", f"checkpoint={folder}", f"input={texts}/test.en"))
    training = "trainer.max_steps=8", "batch_tokens=300", "optimizer.lr=0.03", *CPU
    after = json.loads(heedful("train", f"data={data}", f"init={folder}", f"out={run}", *training))
    assert "nsp_accuracy" not in after and after["loss"] == after["mlm_loss"] < before["loss"] - 0.5
    fingerprint = PreparedFolder.open(data).fingerprint
    heedful(*preparing, f"vocabulary={run}", f"out={data}")
    again = PreparedFolder.open(data)
    assert again.fingerprint == fingerprint and again.checkpoint.startswith(str(run))
    heedful("export", f"checkpoint={run}", "format=huggingface", f"out={tmp_path}/out")
    theirs = transformers.AutoModelForMaskedLM.from_pretrained(tmp_path / "out")
    text = "my cat " * 25  # past the positions that it came with
    states = theirs.base_model(
        **tokenizer(text, return_tensors="pt", max_length=64, truncation=True)
    )
    assert_close(torch.tensor(Predictor.load(run).embed([text])), states[0].mean(1))


def test_a_relative_learns_no_next_sentence_from_pairs(relative, instance_data):
    pairs, ours = PreparedFolder.open(instance_data), load_model(relative("DistilBert", "Model")[2])
    assert pairs.settings["next_sentence"]
    assert not PretrainingTask.architecture(pairs, ours.architecture).head_config.next_sentence


@pytest.mark.parametrize(
    "family, name, settings",
    [
        ("Roberta", "regression", "task=classification text=first text_pair=second label=score"),
        ("XLMRoberta", "tagging", "task=tagging"),
        ("DistilBert", "squad", "task=squad"),
        ("ModernBert", "regression", "task=classification text=first text_pair=second label=score"),
        ("ModernBert", "tagging", "task=tagging"),
    ],
)
def test_fine_tuning_starts_from_its_encoder(
    heedful, relative, task_texts, tmp_path, family, name, settings
):
    folder, data, run = relative(family, "ForMaskedLM")[2], tmp_path / "data", tmp_path / "run"
    files = f"input={task_texts / name}.train", f"vocabulary={folder}", f"out={data}"
    heedful("prepare", *settings.split(), *files, f"max_length={POSITIONS}")
    training = "trainer.max_steps=2", "optimizer.lr=1e-4", *CPU
    heedful("train", f"data={data}", f"init={folder}", f"out={run}", *training)
    start, end = (load_model(each).head.bert.state_dict() for each in (folder, run))
    assert_close(end, start, atol=1e-3, rtol=0)
    assert not any(end[key].equal(start[key]) for key in start if key.endswith("weight"))
    if (family, name) == ("ModernBert", "tagging"):  # words get their space, here and there
        heedful("export", f"checkpoint={run}", "format=huggingface", f"out={tmp_path}/out")
        words, original = ["my", "cat"], relative(family, "ForMaskedLM")[1]
        spaced = original(" my cat").input_ids
        exported = transformers.AutoTokenizer.from_pretrained(tmp_path / "out")
        assert exported(words, is_split_into_words=True).input_ids == spaced
        for model in map(load_model, (run, tmp_path / "out")):
            assert [*chain(*model.vocabulary.encode_words(words))] == spaced[1:-1]
            assert model.vocabulary.encode(["my"]) == [original("my").input_ids[1:-1]]


def test_a_modernbert_is_read_from_either_form_of_its_config(relative, tmp_path):
    folder = shutil.copytree(relative("ModernBert", "ForSequenceClassification")[2], tmp_path / "m")
    config, expected = json.loads((folder / "config.json").read_text()), load_model(folder)

    def load(**changes):
        (folder / "config.json").write_text(json.dumps(config | changes))
        return load_model(folder)

    first = {"layer_types": None, "rope_parameters": None, "global_attn_every_n_layers": 2}
    assert load(**first, local_rope_theta=50).architecture == expected.architecture
    assert load(**first, local_rope_theta=None).architecture.config.local_theta == 160_000
    with pytest.raises(InputError, match="layer_types=irregular"):
        load(layer_types=["sliding_attention", *["full_attention"] * 3])
    with pytest.raises(InputError, match="rope_type=yarn"):
        load(rope_scaling={"rope_type": "yarn", "factor": 2})


def test_a_modernbert_has_their_gradients_with_the_first_token_and_a_global_last_layer(
    relative, tmp_path
):
    _, tokenizer, folder = relative("ModernBert", "ForSequenceClassification")
    changes = {
        "classifier_pooling": "cls",
        "layer_types": ["full_attention", *["sliding_attention"] * 2, "full_attention"],
    }
    theirs = transformers.AutoModelForSequenceClassification.from_pretrained(folder, **changes)
    theirs.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    model = load_model(tmp_path)
    ((_, inputs),) = TextEncoder(model).batches(tokenizer(TEXTS).input_ids)
    model.network(inputs).square().sum().backward()
    theirs(**tokenizer(TEXTS, padding=True, return_tensors="pt")).logits.square().sum().backward()
    assert_close(
        model.head.bert.words.weight.grad,
        theirs.get_input_embeddings().weight.grad,
        atol=1e-4,
        rtol=1e-4,
    )


def test_a_bert_with_the_vocabulary_of_xlm_r_has_one_segment(relative, their_bert):
    _, tokenizer, _ = relative("XLMRoberta", "Model")
    theirs, folder = their_bert("BertForSequenceClassification", vocab_size=len(tokenizer))
    tokenizer.save_pretrained(folder)
    (ours,) = Predictor.load(folder).predict([("my cat", "a dog")])
    expected = outputs(theirs, tokenizer, "my cat", "a dog").logits.softmax(1)
    assert_close(torch.tensor([[*ours["probabilities"].values()]]), expected)


def test_prepare_refuses_what_would_not_work(heedful, relative, texts, tmp_path):
    folder = shutil.copytree(relative("Roberta", "Model")[2], tmp_path / "model")
    common = "prepare", f"vocabulary={folder}", f"out={tmp_path}/data"
    pretraining = *common, "task=pretraining", f"input={texts}/documents.txt"
    assert "max_length=5 must be between 6" in heedful.refuses(*pretraining, "max_length=5")
    sides = f"source={texts}/test.en", f"target={texts}/test.de"
    assert "a translator cannot use" in heedful.refuses(*common, "task=translation", *sides)

    description = json.loads((folder / "tokenizer.json").read_text())
    (folder / "tokenizer.json").write_text(json.dumps(description | {"post_processor": None}))
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "PreTrainedTokenizerFast"}')
    assert "does not frame a pair as" in heedful.refuses(*pretraining)
    (folder / "config.json").write_text('{"model_type": "deberta-v2"}')
    assert "its model_type is deberta-v2" in heedful.refuses(*pretraining)
    (folder / "tokenizer.json").unlink()
    assert "its model_type is deberta-v2" in heedful.refuses(*pretraining)


@pytest.mark.parametrize("family", FAMILIES)
def test_new_words_reach_transformers(heedful, relative, texts, family, tmp_path):
    _, before, folder = relative(family, "ForMaskedLM")
    (tmp_path / "words").write_text("Dogcat\nmy small\n你好你\n[E1]\n", "utf-8")
    files = f"input={texts}/documents.txt", f"vocabulary={folder}", f"add_tokens={tmp_path}/words"
    heedful("prepare", "task=pretraining", *files, "max_length=32", f"out={tmp_path}/data")
    data, init = PreparedFolder.open(tmp_path / "data"), load_model(folder)
    architecture = architecture_for(PretrainingTask, data, {}, init)
    model = new_model(PretrainingTask, data, architecture, init, seed=0)
    export_huggingface(model, tmp_path)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path)
    text = "Dogcat, my small Dogcat [E1]sees 好你好你好 Dogcats."
    (ids,) = TextEncoder(model).encode([Query([text], "")])
    assert ids == tokenizer(text)["input_ids"]
    assert [id_ - len(before) for id_ in ids if id_ >= len(before)] == [0, 1, 0, 3, 2]
    assert load_model(tmp_path).vocabulary.fingerprint == model.vocabulary.fingerprint
    rows = transformers.AutoModelForMaskedLM.from_pretrained(tmp_path).get_input_embeddings().weight
    word = " Dogcat" if init.vocabulary.is_byte_level else "Dogcat"
    pieces = [each for each in before.tokenize(word) if each != "▁"]
    assert_close(rows[len(before)], rows[before.convert_tokens_to_ids(pieces)].mean(0))
