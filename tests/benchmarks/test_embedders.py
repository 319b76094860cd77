import pytest


def test_both_sides_train_and_score_alike(module, printed, data, their_bert):
    main = module("embedders").main
    options = "--model", their_bert("BertModel")[1], "--max-length", 48
    lines = printed(main, data, "training", *options, "--rates", 1e-3)
    sides = [line["side"] for line in lines if line["scored"] == "dev"]
    assert sides == ["heedful", "sentence-transformers", "untrained"]
    search, their_search, pairs, their_pairs = printed(main, data, "scoring", *options)
    for ours, theirs in (search, their_search), (pairs, their_pairs):
        del theirs["side"]
        assert {key: ours[key] for key in theirs} == pytest.approx(theirs, abs=0.05)
