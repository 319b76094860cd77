"""Settings that are far too large get a message or cost nothing."""

import json


def test_a_batch_larger_than_the_data_is_one_epoch(heedful, instance_data, tmp_path):
    settings = *heedful.small("bert"), "batch_tokens=1000000000", "trainer.max_steps=2"
    out = heedful("train", f"data={instance_data}", f"out={tmp_path}", *settings)
    assert json.loads(out)["steps"] == 2


def test_a_network_that_cannot_be_allocated_gets_a_message(heedful, instance_data, tmp_path):
    settings = *heedful.small("bert"), f"model.feed_forward={2**45}"
    assert "memory" in heedful.refuses(
        "train", f"data={instance_data}", f"out={tmp_path}", *settings
    )
