import json

import pytest
import torch
import transformers
from torch.testing import assert_close

from heedful.pipeline.inference.predictor import Predictor
from heedful.preprocessing.errors import InputError

TEXTS = ["The small dog can see my cat and the ant.", "a"]
LENGTH = 8


@pytest.fixture
def embedder(their_bert):
    """The folder of a sentence-transformers model, and the final states of TEXTS at a length."""

    def saved(pooling, *further):
        theirs, folder = their_bert("BertModel")
        (folder / "tokenizer_config.json").write_text('{"do_lower_case": false}')
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        modules = [
            {"path": f"{n}_{name}" if n else "", "type": f"sentence_transformers.models.{name}"}
            for n, name in enumerate(["Transformer", "Pooling", *further])
        ]
        (folder / "1_Pooling").mkdir()
        for name, content in {
            "modules.json": modules,
            "1_Pooling/config.json": {"pooling_mode_mean_tokens": False} | pooling,
            "sentence_bert_config.json": {"max_seq_length": LENGTH, "do_lower_case": True},
        }.items():
            (folder / name).write_text(json.dumps(content))

        @torch.no_grad()
        def states(length=LENGTH):
            options = {"truncation": True, "max_length": length, "return_tensors": "pt"}
            return [theirs(**tokenizer(text.lower(), **options))[0][0] for text in TEXTS]

        return folder, states

    return saved


@pytest.mark.parametrize(
    "pooling, pool",
    [
        ({"pooling_mode_mean_tokens": True}, lambda states: states.mean(0)),
        ({"pooling_mode_max_tokens": True}, lambda states: states.amax(0)),
        ({"pooling_mode": "cls"}, lambda states: states[0]),
    ],
)
def test_it_embeds_with_its_own_pooling_case_and_length(embedder, pooling, pool):
    folder, states = embedder(pooling)
    ours = torch.tensor(Predictor.load(folder).embed(TEXTS))
    assert_close(ours, torch.stack(list(map(pool, states()))))


def test_it_normalises_also_after_an_export_and_explicit_settings_win(embedder, heedful, tmp_path):
    folder, states = embedder({"pooling_mode_cls_token": True}, "Normalize")
    (tmp_path / "in.txt").write_text("\n".join(TEXTS) + "\n")
    heedful("export", f"checkpoint={folder}", "format=huggingface", f"out={tmp_path}/out")

    def embedded(model, *settings):
        files = f"checkpoint={model}", f"input={tmp_path}/in.txt"
        lines = heedful("predict", *files, "embed=true", *settings).splitlines()
        return torch.tensor([json.loads(line)["embedding"] for line in lines])

    for model in folder, tmp_path / "out":
        assert_close(embedded(model), torch.stack([s[0] / s[0].norm() for s in states()]))
    told = embedded(folder, "pooling=mean", "normalize=false", "max_length=40")
    assert_close(told, torch.stack([each.mean(0) for each in states(40)]))


def test_what_cannot_be_done_as_it_does_is_named(embedder, caplog):
    folder, states = embedder({"pooling_mode_weightedmean_tokens": True}, "Dense")
    prompts = {"prompts": {"q": "query: "}, "default_prompt_name": "q"}
    (folder / "config_sentence_transformers.json").write_text(json.dumps(prompts))
    ours = Predictor.load(folder)
    assert "its Dense module" in caplog.text and "expects 'query: ' before" in caplog.text
    with pytest.raises(InputError, match="pools by weightedmean_tokens"):
        ours.embed(TEXTS)
    assert_close(torch.tensor(ours.embed(TEXTS, pooling="cls")[1]), states()[1][0])
    (folder / "modules.json").write_text("[1]")
    with pytest.raises(InputError, match="is damaged"):
        Predictor.load(folder)
