"""Store a tiny prepared folder and run of each kind of version N, as version_N.zip.

    python -m tests.formats.store N

Run it once, when a format gets a new version. A stored archive never changes, so a later kind of
the same version gets a name of its own in ARCHIVES.
"""

import json
import shutil
import sys
from contextlib import chdir
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

from heedful.pipeline.demo.grammar import pairs
from heedful.pipeline.ops import newton_schulz
from tests.conftest import TASKS, Heedful, synthetic_lines

BERT = "model=bert_tiny model.width=8 model.feed_forward=8 model.layers=1"
PAIRS = "task=translation input=pairs.tsv"
KINDS = {  # the settings of prepare and of train
    "transformer": (
        f"{PAIRS} vocab_size=400",
        "model=transformer_tiny model.width=8 model.feed_forward=8 model.encoder_layers=1 "
        "model.decoder_layers=1",
    ),
    "gru": (
        f"{PAIRS} level=word joint_vocabulary=false",
        "model=gru model.width=8 model.state_width=8",
    ),
    "pretraining": ("task=pretraining input=documents.txt whole_word=true vocab_size=90", BERT),
    **{
        name: (f"{task} input={name}.txt vocabulary=data/pretraining", BERT)
        for name, task in TASKS.items()
    },
    "unanswerable": ("task=squad input=unanswerable.txt vocab_size=90", BERT),
    "marian": (f"{PAIRS} vocabulary=opus", "init=opus"),
    "modern": (
        "task=pretraining input=documents.txt vocab_size=90",
        "model=modern_mini model.width=8 model.heads=2 model.feed_forward=8 "
        "model.layers=2 model.window=8",
    ),
    "embedder": (
        "task=embedding input=regression.txt text=first text_pair=second vocab_size=90",
        BERT,
    ),
}
# The version that each is written in.
VERSIONS = dict.fromkeys(KINDS, 1) | {"unanswerable": 2, "marian": 3, "embedder": 3}
ARCHIVES = VERSIONS | {"modern": 3, "embedder": "3_embedder"}  # a new network needs no new version
EXACT = "trainer.accelerator=cpu trainer.precision=32-true model.dropout=0 batch_tokens=200"
EXACT += " optimizer.lr=0.03"  # far enough from the start for the scores to rise above rounding


def write_texts():
    made = pairs(seed=2)
    files = {
        "pairs.tsv": map("\t".join, islice(made, 40)),
        "documents.txt": ("\n".join(en for en, _ in islice(made, 4)) + "\n" for _ in range(12)),
        **{f"{name}.txt": synthetic_lines(name, 30, 0) for name in (*TASKS, "unanswerable")},
    }
    for name, lines in files.items():
        Path(name).write_text("\n".join(lines) + "\n", encoding="utf-8")


def write_marian(folder):
    from transformers import MarianConfig, MarianMTModel

    from tests.pipeline.interchange.test_marian import write_vocabulary

    folder.mkdir()
    sides = zip(*islice(pairs(seed=2), 200), strict=True)
    with TemporaryDirectory() as texts:
        for language, lines in zip(("en", "de"), sides, strict=True):
            Path(texts, f"train.{language}").write_text("\n".join(lines), encoding="utf-8")
        write_vocabulary(folder, Path(texts), separate=False, normalization="identity")
    pad = len(json.loads((folder / "vocab.json").read_text())) - 1
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 8}
    sizes = {f"{side}_{key}": n for side in ("encoder", "decoder") for key, n in sizes.items()}
    ids = {"vocab_size": pad + 1, "pad_token_id": pad, "decoder_start_token_id": pad}
    MarianMTModel(MarianConfig(d_model=8, **sizes, **ids)).save_pretrained(folder)


def preparing(name):
    return [*KINDS[name][0].split(), "max_length=64", "valid_size=4"]


def store(archive, version):
    heedful, expected = Heedful(), {}
    newton_schulz.has_fast_bf16 = lambda device: False  # as the test's muon_in_fp32
    write_texts()
    if version == str(VERSIONS["marian"]):
        write_marian(Path("opus"))
    for name, (_, training) in KINDS.items():
        if str(ARCHIVES[name]) != version:
            continue
        heedful("prepare", *preparing(name), f"out=data/{name}")
        train = ["train", f"data=data/{name}", *training.split(), *EXACT.split()]
        heedful(*train, f"out=runs/{name}", "trainer.max_steps=6")
        shutil.rmtree(f"runs/{name}/tensorboard")  # its file names hold the host's
        for drawn in (f"runs/{name}/curves.png", *Path().glob(f"*/{name}/report.html")):
            Path(drawn).unlink()
        scores = heedful("evaluate", f"checkpoint=runs/{name}", f"data=data/{name}")
        with TemporaryDirectory() as copy:
            shutil.copytree(f"runs/{name}", copy, dirs_exist_ok=True)
            longer = heedful(*train, f"out={copy}", "trainer.max_steps=10")
        expected[name] = {
            "train": train,
            "scores": json.loads(scores),
            "train_loss_at_step_10": json.loads(longer)["train_loss"],
        }
    Path("expected.json").write_text(json.dumps(expected, indent=2), encoding="utf-8")
    shutil.make_archive(str(archive), "zip")


if __name__ == "__main__":
    archive = Path(__file__).resolve().with_name(f"version_{sys.argv[1]}")
    if archive.with_suffix(".zip").exists():
        sys.exit(f"{archive.name}.zip exists, and must not change.")
    with TemporaryDirectory() as folder, chdir(folder):
        store(archive, sys.argv[1])
