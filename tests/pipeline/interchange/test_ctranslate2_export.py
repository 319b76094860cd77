import json

import ctranslate2
import pytest
from tokenizers import Tokenizer


@pytest.mark.parametrize("paper", [False, True])
def test_greedy_output_and_scores_equal_ours(heedful, trained, texts, paper, tmp_path):
    run, out = trained("transformer"), tmp_path / "exported"
    if paper:
        run, files = tmp_path / "run", (f"source={texts}/train.en", f"target={texts}/train.de")
        heedful(
            "prepare", "task=translation", *files, "joint_vocabulary=false", f"out={tmp_path}/d"
        )
        settings = "model.pre_norm=false", "model.tied=false", "trainer.max_steps=40"
        heedful(
            "train", f"data={tmp_path}/d", f"out={run}", *heedful.small("transformer"), *settings
        )
    heedful("export", f"checkpoint={run}", "format=ctranslate2", f"out={out}")
    greedy = "beam=1", "length_penalty=0", "n_best=1"
    printed = heedful("translate", f"checkpoint={run}", f"input={texts}/test.en", *greedy)
    ours = [json.loads(line)["translations"][0] for line in printed.splitlines()]

    source = Tokenizer.from_file(str(out / "tokenizer.json"))
    target = Tokenizer.from_file(str(out / "target_tokenizer.json")) if paper else source
    lines = (texts / "test.en").read_text(encoding="utf-8").splitlines()
    peer = ctranslate2.Translator(str(out))
    for mine, line in zip(ours, lines, strict=True):
        tokens = source.encode(line, add_special_tokens=False).tokens
        same = {"beam_size": 1, "length_penalty": 0, "max_decoding_length": 2 * len(tokens) + 10}
        (result,) = peer.translate_batch([tokens], return_scores=True, **same)
        assert target.decoder.decode(result.hypotheses[0]).strip() == mine["text"]
        # It spreads the probability of the banned tokens over the others.
        assert result.scores[0] == pytest.approx(mine["score"], rel=0.02)


def test_a_recurrent_translator_is_refused(heedful, trained, tmp_path):
    settings = f"checkpoint={trained('gru')}", "format=ctranslate2", f"out={tmp_path}/out"
    assert "recurrent" in heedful.refuses("export", *settings)
    assert not (tmp_path / "out").exists()
