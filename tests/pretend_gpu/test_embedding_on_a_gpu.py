"""An embedder's step has no static shape, so a GPU runs it eagerly."""

import json

import pytest
import yaml

RUN = "model=bert_tiny model.width=16 model.feed_forward=16 model.layers=1 model.dropout=0"
RUN += " optimizer=sgd trainer.max_steps=4 log_every=4 batch_tokens=300 micro_batch_tokens=150"


@pytest.mark.parametrize("card", ["9.0", pytest.param("real", marks=pytest.mark.cuda)])
def test_it_trains_as_on_a_cpu_without_graphs_or_waits(heedful, task_texts, run_on, tmp_path, card):
    files = f"input={task_texts}/regression.train", f"vocabulary={task_texts}/vocab.txt"
    columns = "text=second", "text_pair=first", "valid_size=9"
    heedful("prepare", "task=embedding", *files, *columns, f"out={tmp_path}/data")
    train = "train", f"data={tmp_path}/data", *RUN.split(), "workers=0"
    command = *train, f"out={tmp_path}/gpu", "cuda_graphs=true"
    result = run_on(card, {"train": command})["train"]
    assert result["status"] == 0, result["status"]
    assert "cuda_graphs has no effect" in result["err"]
    assert yaml.safe_load((tmp_path / "gpu/config.yaml").read_text())["cuda_graphs"] is False
    assert not any(step["waits"] for step in result["steps"][1:-1])
    on_cpu = json.loads(heedful(*train, f"out={tmp_path}/cpu", "trainer.accelerator=cpu"))
    on_gpu = json.loads((tmp_path / "gpu/metrics.json").read_text())
    assert on_gpu["train_loss"] == pytest.approx(on_cpu["train_loss"], 0.02)
