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
    folder, states = embedder({"pooling_mode": "median"}, "LayerNorm")
    ours = Predictor.load(folder)
    assert "its LayerNorm module" in caplog.text
    with pytest.raises(InputError, match="pooling=median is unknown"):
        ours.embed(TEXTS)
    assert_close(torch.tensor(ours.embed(TEXTS, pooling="cls")[1]), states()[1][0])
    (folder / "modules.json").write_text("[1]")
    with pytest.raises(InputError, match="is damaged"):
        Predictor.load(folder)


@pytest.fixture
def their_embedder(their_bert, tmp_path):
    """Made and saved by sentence-transformers itself, with all that it can put after a BERT."""
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules

    def saved(pooling):
        _, folder = their_bert("BertModel")
        parts = [modules.Transformer(str(folder), max_seq_length=20), modules.Pooling(12, pooling)]
        parts += [modules.Dense(12 * len(pooling), 7), modules.Dense(7, 5, False, None)]
        prompts = {"query": "which way ", "document": "route ", "usual": "today "}
        theirs = SentenceTransformer(
            modules=[*parts, modules.Normalize()], prompts=prompts, default_prompt_name="usual"
        )
        theirs.save(str(tmp_path / "theirs"), create_model_card=False)
        return tmp_path / "theirs"

    return saved


def assert_same_vectors(our_folder, their_folder):
    from sentence_transformers import SentenceTransformer

    ours, theirs = Predictor.load(our_folder), SentenceTransformer(str(their_folder), device="cpu")
    ways = {None: theirs.encode, "query": theirs.encode_query, "document": theirs.encode_document}
    for prompt, encode in ways.items():
        assert_close(ours.embed(TEXTS, prompt=prompt), encode(TEXTS))


def test_all_poolings_dense_layers_and_prompts_are_kept(their_embedder, heedful, tmp_path):
    pooling = ("lasttoken", "weightedmean", "mean_sqrt_len_tokens", "mean", "max", "cls")
    folder = their_embedder(pooling)
    assert_same_vectors(folder, folder)
    heedful("export", f"checkpoint={folder}", "format=huggingface", f"out={tmp_path}/out")
    assert_same_vectors(folder, tmp_path / "out")


def test_a_trained_embedder_opens_there_and_in_onnx(their_embedder, heedful, tuned, tmp_path):
    import onnxruntime

    folder, run, out = their_embedder(("mean",)), tmp_path / "run", tmp_path / "out"
    (tmp_path / "in.tsv").write_text("".join(f"my {n}\tthe {n}\n" for n in range(12)))
    files = f"input={tmp_path}/in.tsv", "text=0", "text_pair=1", f"out={tmp_path}/data"
    heedful("prepare", "task=embedding", *files, f"vocabulary={folder}/tokenizer.json")
    training = "train", f"data={tmp_path}/data", f"out={run}", "trainer.max_steps=2"
    assert "other prompts" in heedful.refuses(*training, f"init={folder}")
    heedful("prepare", "task=embedding", *files, f"vocabulary={folder}", "overwrite=true")
    assert "[CLS] which way my 0 [SEP] [CLS] route the" in heedful(
        "inspect", f"data={tmp_path}/data"
    )
    heedful(*training, "trainer.accelerator=cpu")
    before, after = (Predictor.load(each).embed(TEXTS[1:]) for each in (folder, run))
    assert 0 < abs(before - after).max() < 0.1
    heedful("export", f"checkpoint={run}", "format=huggingface", f"out={out}")
    assert_same_vectors(run, out)
    assert_same_vectors(out, out)

    heedful("export", f"checkpoint={run}", "format=onnx", f"out={out}", "overwrite=true")
    texts = [f"today {text}" for text in TEXTS]
    batch = transformers.AutoTokenizer.from_pretrained(out)(
        texts, padding=True, return_tensors="np"
    )
    session = onnxruntime.InferenceSession(out / "model.onnx")
    (vectors,) = session.run(["sentence_embedding"], dict(batch))
    assert_close(vectors, Predictor.load(run).embed(TEXTS))
    heedful(
        "export",
        f"checkpoint={tuned('tagging')}",
        "format=huggingface",
        f"out={out}",
        "overwrite=true",
    )
    assert not [*out.glob("*_Dense"), *out.glob("modules.json")]
