import json
import shutil

import pytest

from heedful.pipeline.interchange.folder import load_model, load_on_device
from heedful.preprocessing.errors import InputError


@pytest.mark.parametrize(
    "part, change, message",
    [
        ("settings", {"max_length": None}, "'max_length' is missing"),
        ("settings", {"max_length": 100_000}, "max_length=100000 does not fit"),
        ("settings", {"max_length": 0}, "max_length=0 does not fit"),
        ("info", {"labels": ["ant"]}, "1 labels for 3 outputs"),
        ("info", {"labels": None}, "0 labels for 3 outputs"),
        ("architecture", {"layers": 10_000_000}, "far larger network than its weights"),
        ("architecture", {"vocab_size": 10_000_000}, "far larger network than its weights"),
    ],
)
def test_a_config_that_does_not_fit_the_weights_is_refused(tuned, tmp_path, part, change, message):
    folder = shutil.copytree(tuned("classification") / "model", tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    config[part] = {k: v for k, v in (config[part] | change).items() if v is not None}
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match=message):
        load_model(folder)


def test_a_device_without_numbers_is_refused(trained):
    with pytest.raises(InputError, match="device=meta is not usable"):
        load_on_device(trained("gru"), "meta")
