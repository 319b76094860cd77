"""`heedful check`, and the messages for a device that cannot be used."""

import pytest
import torch

from heedful.pipeline.ops import attention, cross_entropy, hardware


def failures(result):
    return [line[5:].partition(":")[0] for line in result.out.splitlines() if line[:4] == "FAIL"]


def test_a_sound_machine_passes_and_trains_each_model(heedful):
    out = heedful("check", "device=cpu", "steps=5", "trainer.precision=32-true")
    assert "FAIL" not in out and out.count("tokens/s on 1 x cpu") == 3


def test_an_op_that_is_slightly_wrong_is_named(heedful, monkeypatch):
    right = cross_entropy._minus_target
    monkeypatch.setattr(cross_entropy, "_minus_target", lambda x, y, _: right(x, y, 0.09))
    result = heedful.attempt("check", "device=cpu", "steps=0", "trainer.precision=32-true")
    assert (result.status, failures(result)) == (1, ["cross-entropy"])


def test_a_kernel_that_crashes_is_named_and_the_others_still_run(heedful, monkeypatch):
    monkeypatch.setattr(attention, "_attend_fused", lambda *_: 1 / 0)
    result = heedful.attempt("check", "device=cpu", "steps=0", "trainer.precision=32-true")
    assert result.status == 1 and "causal attention, long" in failures(result)
    assert "ZeroDivisionError" in result.out and "ok   top k" in result.out


@pytest.mark.parametrize(
    ("device", "answers", "message"),
    [
        ("cuda", {"cuda.device_count": 0, "backends.cuda.is_built": True}, "Check `nvidia-smi`"),
        ("cuda", {"cuda.device_count": 0, "backends.cuda.is_built": False}, "for the CPU alone"),
        ("cuda", {"cuda.device_count": 1, "cuda.is_available": True}, "V100 has compute capab"),
        ("mps", {"backends.mps.is_available": False}, "no Apple GPU"),
    ],
)
def test_a_device_that_cannot_be_used_gets_its_reason(
    heedful, trained, pair_data, texts, tmp_path, monkeypatch, device, answers, message
):
    translate = "translate", f"checkpoint={trained('gru')}", f"input={texts}/valid.en"
    train = "train", f"data={pair_data}", f"out={tmp_path}", *heedful.small("gru")
    old_card = {"get_device_capability": (7, 0), "get_device_name": "V100"}
    old_card |= {"get_arch_list": ["sm_75", "sm_90"]}
    for name, answer in (answers | {f"cuda.{k}": v for k, v in old_card.items()}).items():
        monkeypatch.setattr(f"torch.{name}", lambda *_, answer=answer: answer)
    assert message in heedful.refuses(*train, f"trainer.accelerator={device}")
    assert message in heedful.refuses(*translate, f"device={device}")
    assert message in heedful.refuses("check", f"device={device}")


def test_tf32_is_on_for_our_work_alone():
    with hardware.allowing_tf32():
        assert torch.backends.cuda.matmul.allow_tf32
    assert not torch.backends.cuda.matmul.allow_tf32
