import csv
import json
import subprocess

import pytest
import torch
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.loggers import CSVLogger
from safetensors.torch import load_file

import heedful as public

QUIET = {"accelerator": "cpu", "enable_progress_bar": False, "enable_checkpointing": False}

ON_TWO_RANKS = """
import sys
import heedful
from heedful.pipeline.ops import newton_schulz
from hydra.core import global_hydra, hydra_config
from pytorch_lightning import Trainer

newton_schulz.has_fast_bf16 = lambda device: False
given = {"init": sys.argv[2], "dropout": 0, "batch_tokens": 900, "lr": 0.001}
module, data = heedful.lightning_modules(sys.argv[1], **given)
assert not (hydra_config.HydraConfig.initialized() or global_hydra.GlobalHydra().is_initialized())
quiet = {"logger": False, "enable_checkpointing": False}
Trainer(accelerator="cpu", devices=2, max_epochs=2, **quiet).fit(module, datamodule=data)
module.save(sys.argv[3])
"""


@pytest.mark.usefixtures("muon_in_fp32")
def test_a_plain_trainer_gives_the_weights_of_the_command(
    heedful, trained, pair_data, forked_python, tmp_path
):
    init = trained("transformer")
    settings = "trainer.max_epochs=2", "average=0", "model.dropout=0", "batch_tokens=900"
    settings += ("optimizer.lr=0.001",)  # which else follows the length
    settings += ("monitor=loss",)  # so that the last weights are kept: a BLEU this low is chance
    plain = "trainer.accelerator=cpu", "trainer.precision=32-true", "trainer.gradient_clip_val=0"
    heedful("train", f"data={pair_data}", f"init={init}", f"out={tmp_path}/run", *settings, *plain)
    module, data = public.lightning_modules(
        pair_data, init=init, dropout=0, batch_tokens=900, lr=0.001
    )
    trainer = Trainer(max_epochs=2, accumulate_grad_batches=2, logger=False, **QUIET)
    trainer.fit(module, datamodule=data)
    module.save(tmp_path / "one")
    (tmp_path / "script.py").write_text(ON_TWO_RANKS)
    script = [forked_python, "script.py", pair_data, init, "two"]
    subprocess.run(script, cwd=tmp_path, check=True, timeout=300)

    start, command, one, two = (
        load_file(folder / "model.safetensors")
        for folder in (init / "model", tmp_path / "run/model", tmp_path / "one", tmp_path / "two")
    )
    # A key's bias has no true gradient, so Adam turns its rounding errors into whole steps.
    for name in (name for name in command if not name.endswith("key.bias")):
        assert (command[name] - start[name]).abs().max() > 1e-3
        torch.testing.assert_close(one[name], command[name], atol=1e-4, rtol=0)
        torch.testing.assert_close(two[name], command[name], atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", ["pretraining", "classification", "squad", "tagging"])
def test_each_task_logs_what_evaluate_finds(heedful, instance_data, task_data, name, tmp_path):
    folder = instance_data if name == "pretraining" else task_data(name)
    module, data = public.lightning_modules(folder)
    logger = CSVLogger(tmp_path)
    trainer = Trainer(
        max_epochs=1, gradient_clip_val=1, logger=logger, log_every_n_steps=1, **QUIET
    )
    trainer.fit(module, datamodule=data)
    module.save(tmp_path / "model")
    scores = json.loads(heedful("evaluate", f"checkpoint={tmp_path}/model", f"data={folder}"))
    rows = list(csv.DictReader((tmp_path / logger.log_dir / "metrics.csv").read_text().split()))
    assert float(rows[0]["train_loss"]) > 0
    scores = {key: value for key, value in scores.items() if isinstance(value, float)}
    assert {key: float(rows[-1][f"valid_{key}"]) for key in scores} == pytest.approx(scores, 1e-4)


def test_a_resumed_trainer_goes_on_with_the_next_epoch(pair_data, tmp_path):
    class Seeds(Callback):
        def on_train_batch_start(self, trainer, module, batch, index):
            seen.append(batch.seed)

    def fit(epochs, checkpoint=None):
        module, data = public.lightning_modules(pair_data, model=model, batch_tokens=4_000)
        trainer = Trainer(
            max_epochs=epochs, limit_val_batches=0, callbacks=[Seeds()], logger=False, **QUIET
        )
        trainer.fit(module, datamodule=data, ckpt_path=checkpoint, weights_only=True)
        trainer.save_checkpoint(tmp_path / "last.ckpt")

    seen, model = [], {"network": "recurrent", "cell": "lstm", "width": 8, "state_width": 8}
    fit(1)
    fit(2, tmp_path / "last.ckpt")
    broken, seen = seen, []
    fit(2)
    assert broken == seen and len(set(seen)) == len(seen)


def test_a_preset_inherits_and_a_misspelt_one_is_named(pair_data):
    module, _ = public.lightning_modules(pair_data, model="lstm")
    assert (
        module.model.architecture.as_dict().items() >= {"cell": "lstm", "state_width": 256}.items()
    )
    with pytest.raises(public.InputError, match="Did you mean transformer_tiny"):
        public.lightning_modules(pair_data, model="transformer_tiy")
    with pytest.raises(public.InputError, match="_target_"):
        public.lightning_modules(pair_data, model={"width": 8})


def test_settings_as_a_dictionary_get_the_networks_defaults(instance_data):
    sizes = {"width": 8, "heads": 2, "feed_forward": 8, "layers": 1}
    module, _ = public.lightning_modules(instance_data, model={"network": "bert", **sizes})
    assert module.network.bert.segments.num_embeddings == 2
