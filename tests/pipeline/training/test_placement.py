"""What follows the machine, and the private names that we rely on."""

import pytest
import torch
from pytorch_lightning import Trainer

from heedful.pipeline.networks.config import NetworkConfig
from heedful.pipeline.networks.own import OwnConfig
from heedful.pipeline.ops import hardware, rnn
from heedful.pipeline.schema import checked
from heedful.pipeline.tasks.translation import TranslationTask
from heedful.pipeline.training import lightning_internals
from heedful.pipeline.training.choices import with_safe_recording
from heedful.pipeline.training.devices.placement import Placement
from heedful.pipeline.training.recipe import validation_interval
from heedful.pipeline.training.settings import Settings
from heedful.preprocessing.errors import InputError

REQUIRED = {"data": "", "out": "", "model": {}, "optimizer": {"name": "sgd"}}
REQUIRED |= {"schedule": {"name": "linear", "warmup": 0}}


@pytest.fixture
def placed(monkeypatch):
    """On a machine with an H100, a T4 and a V100, for which this torch has no kernels."""
    cards = [(9, 0), (7, 5), (7, 0)]
    monkeypatch.setattr("torch.cuda.device_count", lambda: 3)
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setattr("torch.cuda.get_arch_list", lambda: ["sm_75", "sm_90"])
    monkeypatch.setattr("torch.cuda.get_device_name", str)
    monkeypatch.setattr("torch.cuda.get_device_capability", lambda device: cards[device.index])

    def placement(network=NetworkConfig, cuda_graphs=None, compile=False, **trainer):
        settings = {"trainer": trainer, "cuda_graphs": cuda_graphs, "compile": compile}
        given = checked(Settings, REQUIRED | settings)
        return Placement.of(given, 100_000, network(vocab_size=9, width=8))

    return placement


def test_the_chosen_devices_decide_the_precision(placed):
    found = [placed(devices=each).precision for each in (1, [0], [1], 2)]
    assert found == ["bf16-mixed", "bf16-mixed", "16-mixed", "16-mixed"]
    with pytest.raises(InputError, match="cuda:2 has compute capability"):
        placed(devices=[0, 2])


def test_null_records_the_step_wherever_that_works(placed):
    assert placed(devices=1).recorded and placed(devices=[1], precision="32-true").recorded
    assert not placed(devices=1, cuda_graphs=False).recorded
    assert not placed(devices=[1]).recorded
    assert not placed(devices=1, strategy="fsdp").recorded
    assert not placed(devices=1, compile=True, activation_checkpointing=True).recorded
    assert not placed(OwnConfig, devices=1).recorded
    assert not placed(accelerator="cpu").recorded


def test_a_recorded_run_from_scratch_validates_seldom():
    def interval(**settings):
        return validation_interval(checked(Settings, REQUIRED | settings), 3_000, 100)

    assert interval() == interval(cuda_graphs=True, init="model") == 300
    assert interval(cuda_graphs=True, patience=500) == 300
    assert (interval(cuda_graphs=True), interval(cuda_graphs=True, validate_every=7)) == (1_000, 7)


def test_lightning_has_its_private_names():
    trainer = Trainer(accelerator="cpu", logger=False)
    lightning_internals.set_global_step(trainer, 7)
    assert (trainer.global_step, lightning_internals.take_over_sigterm(trainer)) == (7, False)


def test_torch_has_its_private_names_and_we_can_do_without(monkeypatch):
    assert rnn.FUSED_GRU_CELL is not None
    assert "window_size_left" in str(torch.ops.aten._flash_attention_forward.default._schema)
    monkeypatch.delattr("torch.cpu._is_avx512_bf16_supported")
    assert hardware.default_precision([torch.device("cpu")]) == "32-true"


def test_null_records_no_own_code_no_run_short_of_memory_and_none_that_began_eagerly():
    def decided(task=TranslationTask, began_with=None, **settings):
        given = checked(Settings, REQUIRED | {"cuda_graphs": None} | settings)
        earlier = None if began_with is None else {"run": {"given": began_with}}
        return with_safe_recording(given, task, earlier).cuda_graphs

    class Own(TranslationTask):
        pass

    callbacks = {"mine": {"_target_": "mine.Thawing"}}
    assert decided() is decided(began_with={"cuda_graphs": None}) is None
    assert decided(Own) is decided(callbacks=callbacks) is False
    assert decided(micro_batch_tokens=99) is False
    assert decided(trainer={"activation_checkpointing": True}) is False
    assert decided(began_with={"cuda_graphs": False}) is decided(began_with={}) is False
    assert decided(Own, {"cuda_graphs": False}, callbacks=callbacks, cuda_graphs=True) is True
