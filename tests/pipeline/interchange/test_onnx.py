import logging

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
import transformers

from heedful.pipeline.interchange.onnx_export import files_of_onnx


@pytest.mark.parametrize(
    "name",
    ["BertForSequenceClassification", "BertForTokenClassification", "BertForQuestionAnswering"],
)
def test_onnxruntime_gives_the_logits_of_transformers_for_any_batch_and_length(
    heedful, their_bert, tmp_path, name
):
    theirs, folder = their_bert(name, num_hidden_layers=1)
    level = logging.getLogger("torch.onnx").level
    heedful("export", f"checkpoint={folder}", "format=onnx", f"out={tmp_path}/out")
    assert logging.getLogger("torch.onnx").level == level != logging.ERROR
    graph = (tmp_path / "out/model.onnx").read_bytes()
    assert b"bert.py" not in graph and b"site-packages" not in graph
    assert "model.onnx" in files_of_onnx(tmp_path / "out")
    session = onnxruntime.InferenceSession(tmp_path / "out" / "model.onnx")
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "out")
    for texts in (["a"], ["dog " * 40, "my cat", "", "the owl can see", "7"]):
        encoded = tokenizer(texts, ["we laugh"] * len(texts), padding=True, return_tensors="pt")
        with torch.no_grad():
            expected = theirs(**encoded)
        found = session.run(list(expected), {key: each.numpy() for key, each in encoded.items()})
        for ours, wanted in zip(found, expected.values(), strict=True):
            np.testing.assert_allclose(ours, wanted, atol=1e-4, strict=True)


@pytest.mark.parametrize(
    "weight, is_ours",
    [
        ("network.bert.words.weight", True),  # as in earlier exports
        ("bert.embeddings.word_embeddings.weight", False),
    ],
)
def test_a_graph_is_ours_by_the_names_of_its_weights(tmp_path, weight, is_ours):
    node = onnx.helper.make_node("Gather", [weight, "input_ids"], ["embedded"])
    graph = onnx.helper.make_graph([node], "graph", [], [])
    onnx.save(onnx.helper.make_model(graph), tmp_path / "model.onnx")
    (tmp_path / "config.json").write_text('{"heedful": {}}')
    assert ("model.onnx" in files_of_onnx(tmp_path)) == is_ours
