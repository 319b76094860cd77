"""heedful demo: the real commands, one after another, on small texts."""

import csv
import json
import shlex
from contextlib import chdir, redirect_stdout
from dataclasses import dataclass
from importlib import import_module
from io import StringIO
from pathlib import Path

from heedful.pipeline.commands.hydra.command_line import CommandLine
from heedful.pipeline.demo.texts import SHOWN, texts
from heedful.preprocessing.storage.writing import blocked_folder, refuse_others, replacing_folder

TRANSLATORS = {
    "gru": "model=gru model.width=64 model.state_width=96",
    "transformer": "model=transformer_tiny model.width=64 model.feed_forward=128 "
    "model.encoder_layers=2 model.decoder_layers=2",
}
QUICKLY = "trainer.max_steps=200 batch_tokens=384 optimizer.lr=0.01 model.dropout=0"


@dataclass
class Settings:
    out: str


def run(line: CommandLine) -> None:
    out = Path(line.settings(Settings).out).expanduser()
    _write_texts(out)
    with chdir(out):
        print(f"Working in {out}. The sentence pairs are synthetic: a small grammar wrote them.")
        _translation()
        _pretraining()
    print("\nPictures:")
    for picture in [*out.glob("attention/*/1.png"), *out.glob("runs/*/curves.png")]:
        print(f"  {picture}")
    print("\nPages, to open in a browser:")
    for page in [*sorted(out.glob("data/*/report.html")), *sorted(out.glob("runs/*/report.html"))]:
        print(f"  {page}")


def _write_texts(out: Path) -> None:
    """An earlier demo's texts are the same as these, so no other file may have their names."""
    folders = ["data/pairs", "data/topics", "runs/bert"]
    folders += [f"{kind}/{name}" for kind in ("runs", "attention") for name in TRANSLATORS]
    refuse_others(out, filter(None, (blocked_folder(out, f"{each}/any") for each in folders)))
    with replacing_folder(out, lambda _: []) as new:
        (new.path / "text").mkdir()
        for name, text in texts().items():
            (new.path / "text" / name).write_bytes(text.encode())


def _translation() -> None:
    text = "text/synthetic"
    files = f"source={text}.train.en target={text}.train.de"
    files += f" valid_source={text}.valid.en valid_target={text}.valid.de"
    print(_heedful(f"prepare task=translation {files} out=data/pairs"), end="")
    sources, references = (_lines(Path(f"{text}.test.{language}")) for language in ("en", "de"))
    for name, model in TRANSLATORS.items():
        run = f"runs/{name}"
        _heedful(f"train data=data/pairs out={run} {model} {QUICKLY} validate_every=40")
        outputs = _heedful(f"translate checkpoint={run} input={text}.test.en").splitlines()
        for source, output, reference in zip(sources[:SHOWN], outputs, references, strict=False):
            verdict = "correct" if output == reference else f"should be: {reference}"
            print(f"  {source}\n    -> {output}  ({verdict})")
        correct = sum(map(str.__eq__, outputs, references))
        print(f"  {correct} of {len(sources)} unseen sentences are exactly right.")
        scored = _heedful(f"evaluate checkpoint={run} source={text}.test.en target={text}.test.de")
        print("  BLEU {bleu:.1f}, chrF {chrf:.1f}".format(**json.loads(scored)))
        _heedful(f"translate checkpoint={run} input=text/example.en attention=attention/{name}")


def _pretraining() -> None:
    settings = "input=text/python-topics.txt vocab_size=1000 max_length=48"
    print(_heedful(f"prepare task=pretraining {settings} out=data/topics"), end="")
    print(_heedful("inspect data=data/topics limit=1"), end="")
    settings = "trainer.max_steps=400 batch_tokens=1024 optimizer.lr=0.005 validate_every=80"
    _heedful(f"train data=data/topics out=runs/bert model=bert_tiny {settings}")
    rows = csv.DictReader(_lines(Path("runs/bert/metrics.csv")))
    losses = [f"{float(row['valid_mask_loss']):.2f}" for row in rows if row["valid_mask_loss"]]
    report = json.loads(Path("data/topics/report.json").read_text(encoding="utf-8"))
    print(f"  Loss at [MASK] on unseen text: {' -> '.join(losses)}")
    print(f"  Word frequencies alone give {report['unigram_entropy']:.2f}.")


def _heedful(command: str) -> str:
    """Show a command, run it, and give its standard output."""
    if command.startswith("train"):
        command += " trainer.devices=1"  # further ranks would each start the whole demo
    print(f"\n$ heedful {command}", flush=True)
    verb, *arguments = shlex.split(command)
    with redirect_stdout(StringIO()) as output:
        status = import_module(f"heedful.pipeline.commands.{verb}").run(
            CommandLine(verb, arguments)
        )
    if status:
        raise SystemExit(status)
    return output.getvalue()


def _lines(path: Path) -> list[str]:
    return path.read_text(encoding="utf-8").splitlines()
