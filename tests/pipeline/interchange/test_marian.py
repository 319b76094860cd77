"""Marian models, against small random ones that transformers builds and runs."""

import io
import json
import pickle
import shutil
from functools import cache

import ctranslate2
import numpy as np
import pytest
import sentencepiece
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close
from transformers import AutoTokenizer, MarianConfig, MarianMTModel, MarianTokenizer

from heedful.pipeline.inference.search.engine import Search, TranslationEngine
from heedful.pipeline.inference.translator import Translator
from heedful.pipeline.interchange.folder import load_model
from heedful.pipeline.ops.packed import Packed
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.storage.prepared import PreparedFolder
from heedful.preprocessing.tokenization.importing import import_vocabularies
from heedful.preprocessing.tokenization.offsets import pieces_of

SOURCES = ["The small dog can see my cat.", ">>fr<< We laugh.", " ﬁne  Cafe\u0301 你好\t😀 ß <x>"]
TARGETS = ["Der kleine Hund kann meine Katze sehen.", "Wir lachen.", "Die Kuh, 你好 y"]
KINDS = {
    "opus": {"activation_function": "swish", "scale_embedding": True},
    "separate": {"activation_function": "relu", "share_encoder_decoder_embeddings": False},
    "untied": {"share_encoder_decoder_embeddings": False, "tie_word_embeddings": False},
}
CPU = "trainer.accelerator=cpu", "trainer.precision=32-true"


def write_vocabulary(folder, texts, separate, normalization="nmt_nfkc"):
    """As in OPUS-MT: ids that are not SentencePiece's, some pieces with none, and <pad> last."""
    sides = []
    for name, language, kind in ("source", "en", "unigram"), ("target", "de", "bpe"):
        lines, model = (texts / f"train.{language}").read_text("utf-8").splitlines(), io.BytesIO()
        sentencepiece.SentencePieceTrainer.train(
            **{"sentence_iterator": iter(lines), "model_writer": model, "model_type": kind},
            **{"vocab_size": 90, "hard_vocab_limit": False, "minloglevel": 2, "num_threads": 1},
            normalization_rule_name=normalization if name == "source" else "identity",
        )
        (folder / f"{name}.spm").write_bytes(model.getvalue())
        pieces = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
        sides.append(sorted({*map(pieces.id_to_piece, range(3, len(pieces)))} - {"▁cat"}))
    files = {"vocab.json": [*sides[0], ">>fr<<", ">>de<<", *([] if separate else sides[1])]}
    files |= {"target_vocab.json": sides[1][:60]} if separate else {}
    for name, pieces in files.items():
        entries = dict.fromkeys(["</s>", "<unk>", *pieces, "<pad>"])
        (folder / name).write_text(json.dumps({entry: n for n, entry in enumerate(entries)}))
    rules = {"source_lang": "en", "target_lang": "de", "separate_vocabs": separate}
    (folder / "tokenizer_config.json").write_text(json.dumps(rules))


@pytest.fixture(scope="module")
def marian(texts, tmp_path_factory):
    """The folder of a model of one of KINDS. Do not change it."""

    @cache
    def saved(kind):
        folder = tmp_path_factory.mktemp(kind)
        write_vocabulary(folder, texts, kind == "separate")
        tokenizer = MarianTokenizer.from_pretrained(folder)
        pad = len(tokenizer.decoder) - 1
        sizes = {"d_model": 16, "encoder_layers": 1, "decoder_layers": 2}
        for side in "encoder", "decoder":
            sizes |= {f"{side}_attention_heads": 2, f"{side}_ffn_dim": 24}
        sizes |= {"vocab_size": len(tokenizer), "decoder_vocab_size": pad + 1}
        ids = {"pad_token_id": pad, "decoder_start_token_id": pad, "forced_eos_token_id": None}
        torch.manual_seed(0)
        network = MarianMTModel(
            MarianConfig(max_position_embeddings=64, **sizes, **ids, **KINDS[kind])
        )
        for weight in [*network.parameters(), network.final_logits_bias]:
            if weight.shape != (64, 16):
                weight.data += 0.3 * torch.randn_like(weight)
        network.get_decoder().embed_tokens.weight.data[pad] = 0
        network.final_logits_bias[0, pad] = 9  # so that a search which allows it would write it
        network.generation_config.bad_words_ids = [[pad]]
        network.save_pretrained(folder)
        return folder

    return saved


@torch.no_grad()
def assert_alike(model, folder, sources=SOURCES, targets=TARGETS):
    """Ids, logits and greedy output."""
    network, report = MarianMTModel.from_pretrained(folder, output_loading_info=True)
    assert not any(report.values())
    tokenizer, engine = AutoTokenizer.from_pretrained(folder), TranslationEngine(model)
    ours = engine.encode(sources), engine.encode(targets, target=True)
    found = engine.search(ours[0], Search(beam=1, length_penalty=0))
    for *texts, source, target, (best,) in zip(sources, targets, *ours, found, strict=True):
        batch = tokenizer(texts[0], text_target=texts[1], return_tensors="pt")
        assert [source, target[1:]] == [batch[key][0].tolist() for key in ("input_ids", "labels")]
        states = model.network(Packed.from_lists([source]), Packed.from_lists([target[:-1]]))
        logits = network(**batch, decoder_input_ids=torch.tensor([target[:-1]])).logits[0]
        assert_close(model.network.embeddings.logits(states), logits, atol=1e-4, rtol=0)
        limits = {"min_new_tokens": 1, "max_new_tokens": 8, "forced_eos_token_id": None}
        greedy = network.generate(batch["input_ids"], num_beams=1, max_length=None, **limits)[0]
        assert best.ids[:9] == greedy.tolist()
        known = [id_ for id_ in best.ids if id_ != model.target_vocabulary.unk_id]
        if not tokenizer.separate_vocabs and not model.target_vocabulary.added:
            text = tokenizer.decode(known, skip_special_tokens=True)
            assert model.target_vocabulary.decode(known) == " ".join(text.split())


@pytest.mark.parametrize("kind", KINDS)
def test_import_and_export_equal_transformers(heedful, marian, kind, tmp_path):
    model = load_model(marian(kind))
    assert_alike(model, marian(kind))
    assert (model.network.embeddings.source is None) == (kind == "opus")
    heedful("export", f"checkpoint={marian(kind)}", "format=huggingface", f"out={tmp_path}")
    assert_alike(model, tmp_path)
    again = load_model(tmp_path)
    assert (again.architecture, again.settings) == (model.architecture, model.settings)
    assert again.target_vocabulary.fingerprint == model.target_vocabulary.fingerprint


@torch.no_grad()
def test_scores_are_those_of_transformers_with_no_pad(heedful, marian, tmp_path):
    heedful("export", f"checkpoint={marian('opus')}", "format=huggingface", f"out={tmp_path}")
    network = MarianMTModel.from_pretrained(tmp_path)
    engine = TranslationEngine(load_model(marian("opus")))
    (source,) = engine.encode(SOURCES[:1])
    for search in Search(length_penalty=0), Search(length_penalty=0, sample=True):
        ((best,),) = engine.search([source], search)
        theirs = network.generate(
            torch.tensor([source]),
            **{"num_beams": 1, "max_length": len(best.ids), "forced_eos_token_id": None},
            **{"output_scores": True, "return_dict_in_generate": True},
        )
        greedy = theirs.sequences[0].tolist()
        total = sum(
            step[0, id_].item() for step, id_ in zip(theirs.scores, greedy[1:], strict=True)
        )
        found = engine.score([source, source], [greedy, best.ids])
        assert [each.log_probability for each in found] == pytest.approx(
            [total, best.score], abs=1e-3
        )


@pytest.mark.parametrize("kind", KINDS)
def test_ctranslate2_writes_what_we_do(heedful, marian, kind, tmp_path):
    export = "export", f"checkpoint={marian(kind)}", f"out={tmp_path}", "overwrite=true"
    heedful(*export, "format=huggingface")
    heedful(*export, "format=ctranslate2")
    engine, peer = (
        TranslationEngine(load_model(marian(kind))),
        ctranslate2.Translator(str(tmp_path)),
    )
    splitter = sentencepiece.SentencePieceProcessor(str(tmp_path / "source.spm"))
    ((best,),) = engine.search(engine.encode(SOURCES[:1]), Search(beam=1, length_penalty=0))
    (result,) = peer.translate_batch(
        [splitter.encode(SOURCES[0], out_type=str)], beam_size=1, return_end_token=True
    )
    written = engine.model.target_vocabulary.tokens(best.ids[1:])
    assert len(written) > 3 and result.hypotheses[0][: len(written)] == written
    texts = [">>de<< We <b>laugh</b>."]
    ours, exported = (Translator.load(each, device="cpu") for each in (marian(kind), tmp_path))
    assert exported.translate(texts, beam=1, protect=False) == ours.translate(
        texts, beam=1, protect=False
    )
    assert exported.translate(texts)[0].count("<b>") == ours.translate(texts)[0].count("<b>") == 1
    (terms := tmp_path / "terms.tsv").write_text("laugh\tkichern\n")
    for each in ours, exported:
        assert "kichern" in each.translate(texts, glossary=terms)[0].lower()
    assert not (tmp_path / "vocab.json").exists()
    heedful(*export, "format=huggingface")
    assert not (tmp_path / "target_tokenizer.json").exists()


def test_any_text_has_their_ids_and_spans_in_order(marian):
    ours = pickle.loads(pickle.dumps(import_vocabularies(marian("opus"))[0]))
    theirs = MarianTokenizer.from_pretrained(marian("opus"))
    parts = st.sampled_from([*"ae .\t\u0301\u200b▁ﬁ你ß", ">>", "<<", ">>fr<<", "dog", "cat"])

    @settings(max_examples=100, derandomize=True, deadline=None, database=None)
    @given(st.lists(parts).map("".join))
    def check(text):
        ids, spans, _ = pieces_of(ours, text)
        assert ids == theirs.encode(text, add_special_tokens=False)
        assert len(spans) == len(ids) and spans == sorted(spans)

    check()
    text = ">>fr<< ﬁ  dog 你好"
    covered = [text[a:b] for a, b in pieces_of(ours, text).spans if b > a]
    assert covered == [">>fr<<", "ﬁ", "dog", "你好"]
    assert not {ours.pad_id, ours.end_id} & {*ours.encode(["</s> <pad>"])[0]}


def test_each_sentence_gets_the_tag_and_a_wrong_one_a_warning(marian, caplog):
    translator = Translator.load(marian("opus"), device="cpu")
    texts = [">>fr<< We laugh. The dog sees.", ">>fr<< We laugh.", ">>fr<< The dog sees."]
    whole, *parts = translator.translate(texts, beam=1)
    assert whole == " ".join(parts) and "language tag" not in caplog.text
    for text, fault in ("We laugh.", "no"), (">>xx<< We laugh.", "an unknown"):
        translator.translate(["", text], beam=1)
        assert f"line 2 starts with {fault} language tag. The model has: >>fr<<" in caplog.text


def test_an_early_folder_with_added_tokens_opens(marian, tmp_path):
    """With half precision, a pickle, every tied name and stored positions."""
    network = MarianMTModel.from_pretrained(marian("opus"))
    tokenizer = MarianTokenizer.from_pretrained(marian("opus"))
    tokenizer.add_tokens(["<x>"])
    network.resize_token_embeddings(len(tokenizer), mean_resizing=False).weight.data[-1] = 0.5
    network.half().float().save_pretrained(tmp_path / "new")
    tokenizer.save_pretrained(tmp_path / "new")
    early = shutil.copytree(tmp_path / "new", tmp_path / "early")
    for name in "model.safetensors", "generation_config.json":
        (early / name).unlink()
    torch.save(network.half().state_dict(), early / "pytorch_model.bin")
    assert_alike(load_model(early), tmp_path / "new")


@pytest.mark.parametrize(
    "file, change, message",
    [
        ("config.json", {"decoder_ffn_dim": 8}, "encoder_ffn_dim and decoder_ffn_dim"),
        ("config.json", {"activation_function": "tanh"}, "activation=tanh is unknown"),
        ("config.json", {"decoder_layers": 1}, "has the weight model.decoder.layers.1"),
        ("config.json", {"encoder_layers": 2}, "lacks the weight model.encoder.layers.1"),
        ("config.json", {"d_model": 8}, "damaged"),
        ("generation_config.json", {"decoder_start_token_id": 0}, "the id of <pad>"),
        ("vocab.json", {"zz": 1}, "does not number its entries"),
        ("vocab.json", {"zz": 200}, "its weights know only"),
        ("source.spm", None, "source.spm .* not a SentencePiece model"),
    ],
)
def test_what_would_give_other_numbers_is_refused(marian, file, change, message, tmp_path):
    path = shutil.copytree(marian("opus"), tmp_path / "copy") / file
    path.write_text(json.dumps(change and json.loads(path.read_bytes()) | change))
    with pytest.raises(InputError, match=message):
        load_model(path.parent)


def test_it_is_adapted_with_new_words_and_goes_back(heedful, marian, texts, tmp_path):
    folder, data, run = marian("opus"), tmp_path / "data", tmp_path / "run"
    (tmp_path / "words").write_text("heart attack\nHerzinfarkt\n>>nl<<\n你好\n", "utf-8")
    files = "task=translation", f"source={texts}/test.en", f"target={texts}/test.de", f"out={data}"
    heedful("prepare", *files, f"vocabulary={folder}", f"add_tokens={tmp_path}/words")
    prepared, init = PreparedFolder.open(data), load_model(folder)
    assert len(prepared.vocabulary) == len(init.vocabulary) + 4
    assert prepared.train.values("target", np.arange(1))[0][0] == init.vocabulary.pad_id
    heedful("train", f"data={data}", f"init={folder}", f"out={run}", "trainer.max_steps=2", *CPU)
    model, text = load_model(run), ">>nl<< A heart attack, 你好 Herzinfarkts"
    (ids,) = model.vocabulary.encode([text])
    assert {*range(len(init.vocabulary), len(model.vocabulary))} < {*ids}
    known = "a heart attack. Herzinfarkts"
    assert model.target_vocabulary.decode(model.target_vocabulary.encode([known])[0]) == known
    assert model.network.embeddings.source is None
    heedful("export", f"checkpoint={run}", "format=huggingface", f"out={tmp_path}/back")
    assert_alike(model, tmp_path / "back", [text], [known])
    assert import_vocabularies(run)[1].fingerprint == model.target_vocabulary.fingerprint
    assert "one side" in heedful.refuses("prepare", *files, f"vocabulary={data}/tokenizer.json")
    assert "bleu" in heedful("evaluate", f"checkpoint={folder}", *files[1:3], "beam=1")
