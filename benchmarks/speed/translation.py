"""The translators on Multi30k, beside Eole, JoeyNMT and CTranslate2."""

import json
import sys
from argparse import Namespace
from functools import cache
from pathlib import Path
from typing import Any

import eole_peer
import joey_peer
from sacrebleu import corpus_bleu
from timing import HERE, WARM_UP, Side, compare, heedful, run, share_of_peak, timed, training

from heedful.preprocessing.readers.lines import read_lines
from heedful.preprocessing.storage.prepared import PreparedFolder

STEP_PAIRS, EOLE_SAVES_EVERY = 256, 100
# The nearest to our preset that the peers can build. Eole would halve a two-way encoder's state,
# and JoeyNMT has no one-way encoder, so each meets its own kind.
GRU = "model=gru", "model.width=256", "model.attention=concat"
MODELS = {
    "transformer": (("model=transformer_tiny",), ("eole", "joeynmt")),
    "gru_one_way": ((*GRU, "model.bidirectional=false"), ("eole",)),
    "gru_two_way": (GRU, ("joeynmt",)),
}
# Sentences in one forward pass. Of the powers of two that were tried, none was faster.
AT_ONCE = {"eole": 64, "joeynmt": 16, "eole_search": 64, "ctranslate2": 32}


class Corpus:
    """Multi30k, prepared for us, and for the peers as our tokens' numbers: "w17 w5"."""

    def __init__(self, data: Path, work: Path) -> None:
        self.folder, self.work, self.prepared = data / "multi30k", work, work / "multi30k"
        files = [
            f"{valid}{side}={self.folder}/{name}.{language}.gz"
            for valid, name in (("", "train"), ("valid_", "val"))
            for side, language in (("source", "en"), ("target", "de"))
        ]
        run(heedful("prepare", "experiment=multi30k_transformer", *files, f"out={self.prepared}"))
        data = PreparedFolder.open(self.prepared)
        self.vocabulary, self.pair_tokens = data.vocabulary, float(data.train.lengths.mean())
        self.write("words.txt", [f"w{number}" for number in range(4, len(self.vocabulary))])
        for name in "train.en", "train.de", "val.en", "val.de":
            self.write(name, [self.numbered(ids) for ids in self.encoded(name)])

    def lines(self, name: str) -> list[str]:
        return list(read_lines(self.folder / f"{name}.gz"))

    def encoded(self, name: str) -> list[list[int]]:
        return self.vocabulary.encode(self.lines(name))

    def write(self, name: str, lines: list[str]) -> Path:
        (self.work / name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
        return self.work / name

    @staticmethod
    def numbered(ids: list[int]) -> str:
        return " ".join(f"w{number}" for number in ids)

    def from_numbered(self, line: str) -> str:
        return self.vocabulary.decode([int(word[1:]) for word in line.split() if word[0] == "w"])


corpus_of = cache(Corpus)


def train(options: Namespace, model: str) -> dict[str, Any]:
    corpus, work, steps = corpus_of(options.data, options.work), options.work, options.steps
    ours, peers = MODELS[model]
    settings, model = (*ours, "model.dropout=0.1", "optimizer=adamw"), model.partition("_")[0]
    tokens = f"batch_tokens={round(STEP_PAIRS * corpus.pair_tokens)}"
    eole, joey = AT_ONCE["eole"], AT_ONCE["joeynmt"]
    sides = {
        "heedful": training(corpus.prepared, work / "run", steps, *settings, tokens),
        "eole": eole_peer.training(
            *(options.eole, work, model, "eole"),
            train_steps=steps,
            batch_size=eole,
            accum_count=[STEP_PAIRS // eole],
        ),
        "joeynmt": joey_peer.training(
            *(options.joeynmt, work, model, corpus.pair_tokens),
            updates=steps,
            batch_size=joey,
            batch_multiplier=STEP_PAIRS // joey,
        ),
    }
    figures = compare({name: sides[name] for name in ("heedful", *peers)}, options.rounds, WARM_UP)
    return figures | share_of_peak(figures["heedful"]["per_second"], corpus.prepared, work / "run")


def searcher(python: Any, side: str, model: Path, source: Path, batch: int = 0) -> Side:
    output = source.with_name(f"{side}.out")
    return Side([python, HERE / "searchers.py", side, model, source, output, batch])


def output_of(work: Path, side: str) -> list[str]:
    return (work / f"{side}.out").read_text(encoding="utf-8").splitlines()


def search(options: Namespace) -> dict[str, Any]:
    """All three run the same weights, so their BLEU shows that they do the same work."""
    corpus, work, model = corpus_of(options.data, options.work), options.work, options.model
    vocabulary, name = corpus.vocabulary, "test_2016_flickr.en"
    exported = work / "ctranslate2"
    export = f"checkpoint={model}", "format=ctranslate2", f"out={exported}", "overwrite=true"
    run(heedful("export", *export))
    rows = corpus.encoded(name)
    text = corpus.write("test.en", corpus.lines(name))
    tokens = corpus.write("test.tokens", [" ".join(vocabulary.tokens(ids)) for ids in rows])
    numbers = corpus.write("test.numbers", [f"<s> {corpus.numbered(ids)} </s>" for ids in rows])
    copy = eole_peer.with_our_weights(options.eole, work, model)
    eole = options.eole / "bin/python"
    sides = {
        "heedful": searcher(sys.executable, "heedful", model, text),
        "eole": searcher(eole, "eole", copy, numbers, AT_ONCE["eole_search"]),
        "ctranslate2": searcher(
            sys.executable, "ctranslate2", exported, tokens, AT_ONCE["ctranslate2"]
        ),
    }
    figures = compare(sides, options.rounds, warm_up=1)
    number_of = vocabulary.tokenizer.get_vocab()
    as_text = {
        "heedful": str,
        "eole": corpus.from_numbered,
        "ctranslate2": lambda line: vocabulary.decode([number_of[t] for t in line.split(" ")]),
    }
    references = [corpus.lines("test_2016_flickr.de")]
    for side, decode in as_text.items():
        outputs = list(map(decode, output_of(work, side)))
        figures[side]["bleu"] = round(corpus_bleu(outputs, references).score, 1)
    return figures


def to_30_bleu(options: Namespace) -> dict[str, Any]:
    """Validation BLEU, with the seconds from the start of the command to that step."""
    corpus, work = corpus_of(options.data, options.work), options.work
    length = f"trainer.max_epochs={options.epochs}"
    ours = timed(training(corpus.prepared, work / "run", None, length), warm_up=1)
    our_bleu = json.loads((work / "run/metrics.json").read_text())["bleu"]
    steps = {"train_steps": options.eole_steps, "save_checkpoint_steps": EOLE_SAVES_EVERY}
    recipe = eole_peer.training(
        options.eole, work, "transformer", "recipe", **eole_peer.PUBLISHED, **steps
    )
    theirs, curve, python = timed(recipe, warm_up=1), [], options.eole / "bin/python"
    for step in range(options.eole_steps, 0, -EOLE_SAVES_EVERY):  # back to the last one below 30
        model = work / f"recipe/step_{step}"
        run(searcher(python, "eole", model, work / "val.en", AT_ONCE["eole_search"]).command)
        outputs = list(map(corpus.from_numbered, output_of(work, "eole")))
        bleu = round(corpus_bleu(outputs, [corpus.lines("val.de")]).score, 1)
        curve.append({"step": step, "seconds": round(theirs.marks[step - 1]), "bleu": bleu})
        if bleu < 30:
            break
    return {
        "heedful": {"seconds": round(ours.marks[-1]), "bleu": round(our_bleu, 1)},
        "eole": curve[::-1],
    }
