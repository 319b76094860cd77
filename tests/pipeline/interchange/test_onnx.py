import logging
import re
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
import transformers

from heedful.pipeline.commands.hydra.presets import task_class
from heedful.pipeline.inference.predictor import Predictor
from heedful.pipeline.inference.scoring.agreement import disagreement
from heedful.pipeline.interchange.folder import load_model
from heedful.pipeline.interchange.onnx_export import INPUTS, _Padded, as_exported, files_of_onnx
from heedful.pipeline.interchange.onnx_runtime import run_by
from heedful.preprocessing.storage.prepared import PreparedFolder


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


def test_a_masked_lm_is_exported_as_its_encoder_with_a_vector_for_each_text(
    heedful, their_bert, tmp_path
):
    theirs, folder = their_bert("BertForMaskedLM", num_hidden_layers=1)
    heedful("export", f"checkpoint={folder}", "format=onnx", f"out={tmp_path}/out")
    texts = ["my cat", "the owl can see the dog"]
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "out")
    encoded = tokenizer(texts, padding=True, return_tensors="pt")
    session = onnxruntime.InferenceSession(tmp_path / "out/model.onnx")
    names = ["last_hidden_state", "sentence_embedding"]
    states, vectors = session.run(names, {key: each.numpy() for key, each in encoded.items()})
    np.testing.assert_allclose(states, theirs.bert(**encoded)[0].detach(), atol=1e-4)
    np.testing.assert_allclose(vectors, Predictor.load(folder).embed(texts), atol=1e-4)


def test_int8_reports_its_size_and_the_predictions_that_it_changed(
    heedful, tuned, task_data, tmp_path
):
    run, out = tuned("classification"), tmp_path / "out"
    said = heedful("export", f"checkpoint={run}", "format=onnx", "quantize=int8", f"out={out}")
    assert "MatMulInteger" in {node.op_type for node in onnx.load(out / "model.onnx").graph.node}
    assert "model.onnx" in files_of_onnx(out) and " MB, where the weights took " in said
    changed, total = map(int, re.search(r"changes (\d+) of (\d+) predictions", said).groups())
    assert changed <= total // 10 and total == len(
        PreparedFolder.open(task_data("classification")).valid
    )
    exporting = "export", f"checkpoint={run}", f"out={tmp_path}/other"
    assert "needs format=onnx" in heedful.refuses(*exporting, "format=huggingface", "quantize=int8")
    assert "data= needs" in heedful.refuses(*exporting, "format=onnx", f"data={tmp_path}")


@pytest.mark.parametrize("name", ["classification", "regression", "tagging", "squad"])
def test_a_graph_stands_in_for_its_network_and_a_wrong_one_is_noticed(
    tuned, task_data, monkeypatch, name
):
    model, data = load_model(tuned(name)), PreparedFolder.open(task_data(name))
    records = task_class("prepare", data.task).stored_records(
        data.valid, np.arange(len(data.valid))
    )

    class Session:  # exporting takes seconds, so torch runs what would be traced
        def __init__(self, sign, *_, **__):
            self.sign = sign

        def get_inputs(self):
            return [SimpleNamespace(name=name) for name in INPUTS]

        def run(self, _, given):
            outputs = _Padded(as_exported(model))(*map(torch.from_numpy, given.values()))
            return [self.sign * each.numpy() for each in outputs]

    monkeypatch.setattr(onnxruntime, "InferenceSession", Session)
    same, wrong = (
        float(
            re.search(r"(?:changes|by) (\S+)", disagreement(model, run_by(sign, model), records))[1]
        )
        for sign in (1, -1)
    )
    assert same < 1e-4 and wrong > 0.5
