"""The translators on Multi30k, beside Eole, JoeyNMT and CTranslate2."""

import sys
from argparse import Namespace
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import eole_peer
import joey_peer
import numpy as np
import torch
from sacrebleu import corpus_bleu
from timing import (
    HERE,
    ON_GPU,
    WARM_UP,
    Side,
    compare,
    flops_utilisation,
    heedful,
    our_sides,
    prepare,
    run,
    torch_peer,
    training,
)
from torch.nn.utils.rnn import pad_sequence

from heedful.pipeline.interchange.folder import load_model
from heedful.preprocessing.readers.lines import read_lines
from heedful.preprocessing.storage.prepared import PreparedFolder

STEP_PAIRS, SMALL_LINES = 256, 20
# The nearest to our preset that the peers can build. Eole would halve a two-way encoder's state,
# and JoeyNMT has no one-way encoder, so each meets its own kind.
GRU = "model=gru", "model.width=256", "model.attention=concat"
MODELS = {
    "transformer": (("model=transformer_tiny",), ("eole", "joeynmt", "torch")),
    "base_transformer": (("model=transformer_base",), ("eole",)),
    "gru_one_way": ((*GRU, "model.bidirectional=false"), ("eole",)),
    "gru_two_way": (GRU, ("joeynmt", "torch")),
}
# Sentences in one forward pass. Of the powers of two that were tried, none was faster.
AT_ONCE = {"eole": 64, "joeynmt": 16, "torch": 64, "eole_search": 64, "ctranslate2": 32}
if ON_GPU:
    AT_ONCE = dict.fromkeys(AT_ONCE, STEP_PAIRS)


class Corpus:
    """Multi30k, prepared for us, and for the peers as our tokens' numbers: "w17 w5"."""

    def __init__(
        self, data: Path, work: Path, small: bool, recipe: str = "experiment=multi30k_transformer"
    ) -> None:
        self.folder, self.work, self.prepared = data / "multi30k", work, work / "multi30k"
        self.held_out = SMALL_LINES if small else None
        self.files = files = []
        for side, language in ("source", "en"), ("target", "de"):
            valid = self.write(f"valid.{language}", self.lines(f"val.{language}"))
            files += [f"{side}={self.folder}/train.{language}.gz", f"valid_{side}={valid}"]
            self.write(f"test.{language}", self.lines(f"test_2016_flickr.{language}"))
        prepare(self.prepared, recipe, *files)
        self.data = data = PreparedFolder.open(self.prepared)
        self.vocabulary, self.pair_tokens = data.vocabulary, float(data.train.lengths.mean())
        self.write("words.txt", [f"w{number}" for number in range(4, len(self.vocabulary))])
        for name in "train.en", "train.de", "val.en", "val.de":
            self.write(name, [self.numbered(ids) for ids in self.encoded(name)])

    @property
    def by_default(self) -> Path:
        """The folder that `prepare` makes with no recipe."""
        prepare(self.work / "multi30k_by_default", "task=translation", *self.files)
        return self.work / "multi30k_by_default"

    def lines(self, name: str) -> list[str]:
        lines = list(read_lines(self.folder / f"{name}.gz"))
        return lines if name.startswith("train") else lines[: self.held_out]

    def encoded(self, name: str) -> list[list[int]]:
        return self.vocabulary.encode(self.lines(name))

    def write(self, name: str, lines: list[str]) -> Path:
        (self.work / name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
        return self.work / name

    def padded_batches(self, steps: int) -> Path:
        """For the torch.nn baseline. Within a step, pairs of like length share a forward pass."""
        split, batches = self.data.train, []
        for records in np.random.default_rng(0).choice(len(split), (steps, STEP_PAIRS)):
            parts = records[split.lengths[records].argsort()].reshape(-1, AT_ONCE["torch"])
            padded = [
                {
                    side: pad_sequence([*map(torch.tensor, split.values(side, part))], True)
                    for side in ("source", "target")
                }
                for part in parts
            ]
            batches.append((int(split.lengths[records].sum()), padded))
        torch.save(((len(self.vocabulary),), WARM_UP, batches), self.work / "batches.pt")
        return self.work / "batches.pt"

    @staticmethod
    def numbered(ids: list[int]) -> str:
        return " ".join(f"w{number}" for number in ids)

    def from_numbered(self, line: str) -> str:
        return self.vocabulary.decode([int(word[1:]) for word in line.split() if word[0] == "w"])


corpus_of = cache(Corpus)


def train(options: Namespace, model: str) -> dict[str, Any]:
    corpus = corpus_of(options.data, options.work, options.small)
    work, steps = options.work, options.steps
    ours, peers = MODELS[model]
    model = model.partition("_")[0]  # as the peers' files name it
    tokens = f"batch_tokens={round(STEP_PAIRS * corpus.pair_tokens)}"
    sides = our_sides(options, corpus.prepared, *ours, "model.dropout=0.1", tokens)
    eole, joey = AT_ONCE["eole"], AT_ONCE["joeynmt"]
    if options.eole and "eole" in peers:
        sides["eole"] = eole_peer.training(
            options.eole,
            work,
            model,
            "eole",
            train_steps=steps,
            batch_size=eole,
            accum_count=[STEP_PAIRS // eole],
        )
    if options.joeynmt and "joeynmt" in peers:
        sides["joeynmt"] = joey_peer.training(
            options.joeynmt,
            work,
            model,
            corpus.pair_tokens,
            updates=steps,
            batch_size=joey,
            batch_multiplier=STEP_PAIRS // joey,
        )
    if "torch" in peers and sides.keys().isdisjoint(peers) and not options.no_peers:
        sides["torch.nn"] = torch_peer(corpus.padded_batches(steps), f"torch_{model}")
    figures = compare(sides, options.rounds, WARM_UP)
    return figures | flops_utilisation(
        figures["heedful"]["per_second"], corpus.prepared, work / "run"
    )


def against_eager(options: Namespace, model: str) -> dict[str, Any]:
    """The defaults with and without CUDA graphs. The warm-up meets the GRU's usual sizes."""
    data = corpus_of(options.data, options.work, options.small).by_default
    out = options.work / "run"
    warm_up, steps = (WARM_UP, options.steps) if options.small else (100, 250)
    settings = f"model={model}", *options.set
    sides = {
        name: training(data, out, steps, *settings, f"cuda_graphs={value}", warm_up=warm_up)
        for name, value in {"heedful": "true", "eager": "false"}.items()
    }
    return compare(sides, options.rounds, warm_up)


def searcher(python: Any, side: str, model: Path, source: Path, batch: int = 0) -> Side:
    output = source.with_name(f"{side}.out")
    return Side([python, HERE / "searchers.py", side, model, source, output, batch])


def output_of(work: Path, side: str) -> list[str]:
    return (work / f"{side}.out").read_text(encoding="utf-8").splitlines()


def search(options: Namespace) -> dict[str, Any]:
    """All run the same weights, so their BLEU shows that they do the same work."""
    corpus, work = corpus_of(options.data, options.work, options.small), options.work
    model = options.model or work / "transformer_tiny/model"
    vocabulary = load_model(model).vocabulary
    rows = vocabulary.encode(corpus.lines("test_2016_flickr.en"))
    sides = {"heedful": searcher(sys.executable, "heedful", model, work / "test.en")}
    if ON_GPU:
        sides["recorded"] = searcher(sys.executable, "recorded", model, work / "test.en")
    if options.earlier:
        sides["earlier"] = sides["heedful"]._replace(checkout=options.earlier)
    if options.eole:
        numbers = corpus.write("test.numbers", [f"<s> {corpus.numbered(ids)} </s>" for ids in rows])
        copy = eole_peer.with_our_weights(options.eole, work, model)
        python = options.eole / "bin/python"
        sides["eole"] = searcher(python, "eole", copy, numbers, AT_ONCE["eole_search"])
    if find_spec("ctranslate2") and not options.no_peers:
        exported = work / "ctranslate2"
        export = f"checkpoint={model}", "format=ctranslate2", f"out={exported}", "overwrite=true"
        run(heedful("export", *export))
        tokens = corpus.write("test.tokens", [" ".join(vocabulary.tokens(ids)) for ids in rows])
        batch = AT_ONCE["ctranslate2"]
        sides["ctranslate2"] = searcher(sys.executable, "ctranslate2", exported, tokens, batch)
    figures = compare(sides, options.rounds, warm_up=1)
    number_of = vocabulary.tokenizer.get_vocab()
    as_text = {
        "heedful": str,
        "recorded": str,
        "eole": corpus.from_numbered,
        "ctranslate2": lambda line: vocabulary.decode([number_of[t] for t in line.split(" ")]),
    }
    references = [corpus.lines("test_2016_flickr.de")]
    for side in sides.keys() & as_text.keys():
        outputs = list(map(as_text[side], output_of(work, side)))
        figures[side]["bleu"] = round(corpus_bleu(outputs, references).score, 1)
    return figures
