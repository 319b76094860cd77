"""The published relatives of BERT beside transformers, in fp32.

    python benchmarks/published_encoders.py DATA ids states sst2 squad local
    python benchmarks/published_encoders.py DATA squad2 --script evaluate-v2.0.py

ids     of each model: DATA/sst2's dev texts, DATA/mrpc's dev pairs, and DATA/wnut17's dev words
states  the largest difference in masked-LM logits, on MRPC pairs and one text of 400 tokens
sst2    a fine-tuned DistilBERT on SST-2 dev: the predictions and the accuracy of both sides
squad   the same on SQuAD v1.1 dev
squad2  tinyroberta-squad2 on DATA/squad-v2.0's dev part, by our scores and by the official script
abstaining  the DistilBERT for SQuAD, trained on half of those articles and scored on the others
local   the time of one local and one global ModernBERT layer, for 8,192 tokens of each length
"""

import argparse
import json
import runpy
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from bert_peer import Classification, Squad, read_conll
from common import written
from xopen import xopen

import heedful
from heedful.pipeline.inference.predictors.squad import Answerer
from heedful.pipeline.interchange.folder import load_model
from heedful.pipeline.networks.modernbert import ModernBertConfig, RotaryAttention, Rotation
from heedful.pipeline.ops.attention import PackedLayout
from heedful.pipeline.ops.hardware import default_device, tune_process
from heedful.pipeline.ops.packed import Packed
from heedful.pipeline.tasks.squad import SquadTask
from heedful.preprocessing.tokenization.importing import import_vocabularies

ENCODERS = (
    "distilbert/distilbert-base-uncased",
    "distilbert/distilroberta-base",
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
    "answerdotai/ModernBERT-base",
)
SST2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
SQUAD, SQUAD_2 = "distilbert/distilbert-base-cased-distilled-squad", "deepset/tinyroberta-squad2"
SQUAD_2_DEV = "squad-v2.0/dev-v2.0-part1.json.gz"
COMPARED_PAIRS = 8
LAYER_LENGTHS = (512, 2_048, 8_192)

Figures = Iterator[dict[str, Any]]


def rows_of(file: Path) -> list[list[str]]:
    return [line.split("\t") for line in file.read_text(encoding="utf-8").splitlines()[1:]]


def ids(options: argparse.Namespace, work: Path) -> Figures:
    inputs = [row[:1] for row in rows_of(options.data / "sst2/dev.tsv")]
    inputs += [row[3:] for row in rows_of(options.data / "mrpc/dev.tsv")]
    sentences, _ = read_conll(options.data / "wnut17/emerging.dev.conll")
    for name in options.models:
        ours = import_vocabularies(name)[0]
        theirs = transformers.AutoTokenizer.from_pretrained(name)
        texts = sum(ours.template.frame(*ours.encode(x)) != theirs(*x).input_ids for x in inputs)
        if ours.is_byte_level:  # what add_prefix_space=True does, where a class reads that
            theirs.backend_tokenizer.pre_tokenizer.add_prefix_space = True
        words = sum(
            ours.template.frame([id_ for word in ours.encode_words(each) for id_ in word])
            != theirs(each, is_split_into_words=True).input_ids
            for each in sentences
        )
        yield {"model": name, "inputs": len(inputs) + len(sentences), "different": texts + words}


@torch.no_grad()
def states(options: argparse.Namespace, work: Path) -> Figures:
    pairs = [row[3:] for row in rows_of(options.data / "mrpc/dev.tsv")]
    inputs = [*pairs[:COMPARED_PAIRS], [" ".join(first for first, _ in pairs)]]
    for name in options.models:
        model, theirs = load_model(name), transformers.AutoModelForMaskedLM.from_pretrained(name)
        template, head = model.vocabulary.template, model.head
        sequences = [template.fit(model.vocabulary.encode(texts), 400)[0] for texts in inputs]
        batch = Packed.from_lists(sequences)
        segments = np.concatenate(list(map(template.segment_ids, sequences)))
        found = head(head.inputs(batch, segments, np.arange(len(segments))))[0]
        wanted = []
        for each in sequences:
            types = torch.tensor(template.segment_ids(each))[None]
            of_bert = {"token_type_ids": types} if types.any() else {}
            wanted.append(theirs(torch.tensor([each]), **of_bert).logits[0])
        *of_pairs, of_text = (
            (head.word_logits(ours) - logits).abs().max().item()
            for logits, ours in zip(wanted, found.split(batch.lengths.tolist()), strict=True)
        )
        theirs.set_attn_implementation("eager")
        own = (theirs(torch.tensor(sequences[-1:])).logits[0] - wanted[-1]).abs().max().item()
        yield {"model": name, "pairs": max(of_pairs), "text": of_text, "their_two_kernels": own}


def sst2(options: argparse.Namespace, work: Path) -> Figures:
    file, columns = options.data / "sst2/dev.tsv", {"text": "sentence", "label": "label"}
    peer = Classification(SST2, file, columns)
    peer.network = transformers.AutoModelForSequenceClassification.from_pretrained(SST2)
    numbers = [int(logits.argmax()) for (logits,) in peer.outputs(peer.encode(file))]
    texts, labels = zip(*rows_of(file), strict=True)
    ours = heedful.Predictor.load(SST2).predict(texts)
    names = peer.network.config.id2label
    in_order = written(work / "labels.txt", (names[number] for number in sorted(names)))
    scores = heedful.evaluate(checkpoint=SST2, input=file, label_names=in_order, **columns)
    yield {
        "records": len(texts),
        "different": sum(a["label"] != names[b] for a, b in zip(ours, numbers, strict=True)),
        "accuracy": scores["accuracy"],
        "their_accuracy": 100 * np.mean(np.array(labels, int) == numbers),
    }


def questions_of(file: Path, every: int, work: Path) -> tuple[Path, list[Any], list[Any]]:
    """A file of every n-th paragraph, its articles, and its questions with their contexts."""
    with xopen(file, encoding="utf-8", threads=0) as text:
        paragraphs = [each for part in json.load(text)["data"] for each in part["paragraphs"]]
    articles, part = [{"title": "", "paragraphs": paragraphs[::every]}], work / "questions.json"
    part.write_text(json.dumps({"data": articles}), encoding="utf-8")
    return (
        part,
        articles,
        [(qa, each["context"]) for each in paragraphs[::every] for qa in each["qas"]],
    )


def answered(name: str, file: Path) -> tuple[list[str], Any]:
    """The answers of `predict`, and the scores that `evaluate` gives to those."""
    model, answers, candidates = load_model(name), [], Answerer.candidates
    model.network.to(default_device())
    Answerer(model)  # which asks an imported model a few questions of its own, once

    def noting(self: Answerer, queries: Any) -> Any:  # so that the network runs once
        found = candidates(self, queries)
        answers.extend(span["answer"] * (odds >= self.threshold) for span, odds, _ in found)
        return found

    Answerer.candidates = noting
    try:
        scores = SquadTask(model).evaluate(None, {"input": str(file)}).scores
    finally:
        Answerer.candidates = candidates
    return answers, scores


def squad(options: argparse.Namespace, work: Path) -> Figures:
    whole = options.data / "squad-v1.1/dev-v1.1.json.gz"
    file, _, asked = questions_of(whole, options.every, work)
    answers, scores = answered(SQUAD, file)
    yield {"questions": len(asked), "ours": scores}
    ours = {qa["id"]: answer for (qa, _), answer in zip(asked, answers, strict=True)}
    file, _, asked = questions_of(whole, options.every * options.peer_every, work)
    peer = Squad(SQUAD, file, {})
    peer.network = transformers.AutoModelForQuestionAnswering.from_pretrained(SQUAD)
    peer.network.to(default_device())
    theirs = peer.score(file)
    different = sum(ours[qa["id"]] != b for (qa, _), b in zip(asked, peer.answers, strict=True))
    yield {"questions": len(asked), "different": different, "theirs": theirs}


def squad2(options: argparse.Namespace, work: Path) -> Figures:
    file, articles, asked = questions_of(options.data / SQUAD_2_DEV, options.every, work)
    answers, scores = answered(SQUAD_2, file)
    script = runpy.run_path(options.script)
    given = {qa["id"]: answer for (qa, _), answer in zip(asked, answers, strict=True)}
    official = script["make_eval_dict"](*script["get_raw_scores"](articles, given))
    yield {"ours": scores, "official": official}


def abstaining(options: argparse.Namespace, work: Path) -> Figures:
    """The start has met neither these articles nor a question with no answer."""
    with xopen(options.data / SQUAD_2_DEV, encoding="utf-8", threads=0) as text:
        articles = json.load(text)["data"]
    files = []
    for name, half in ("train", articles[::2]), ("test", articles[1::2]):
        (work / name).mkdir()
        (work / "half.json").write_text(json.dumps({"data": half}), encoding="utf-8")
        file, _, asked = questions_of(work / "half.json", options.every, work / name)
        files.append(file)
    data, run = work / "data", work / "run"
    heedful.prepare(task="squad", input=files[0], vocabulary=SQUAD, valid_size=0.2, out=data)
    heedful.train(*options.set, data=data, init=SQUAD, out=run)
    always = 100 * np.mean([qa["is_impossible"] for qa, _ in asked])
    scores = heedful.evaluate(checkpoint=run, input=files[1])
    yield {"questions": len(asked), "ours": scores, "always_abstaining": always}


@torch.no_grad()
def local(options: argparse.Namespace, work: Path) -> Figures:
    config = ModernBertConfig(vocab_size=1, width=768, heads=12, feed_forward=1_152, layers=1)
    x = torch.randn(max(LAYER_LENGTHS), config.width)
    for length in LAYER_LENGTHS:
        batch, seconds = Packed.from_lists([[0] * length] * (len(x) // length)), {}
        rotation = Rotation.of(batch.positions, config.width // config.heads, config.local_theta)
        for kind in ("local", "global"):
            layer, began = RotaryAttention(config, kind == "global"), time.process_time()
            layer(x, rotation, PackedLayout(batch.bounds, batch.bounds), None)
            seconds[kind] = round(time.process_time() - began, 2)
        yield {"length": length, **seconds}


PARTS = {part.__name__: part for part in (ids, states, sst2, squad, squad2, abstaining, local)}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="+", choices=PARTS)
    parser.add_argument("--models", nargs="+", default=ENCODERS, help="for ids and states")
    parser.add_argument("--peer-every", type=int, default=1, help="of those, for transformers")
    parser.add_argument("--set", nargs="+", default=[], help="further settings of heedful train")
    parser.add_argument("--every", type=int, default=1, help="take each n-th paragraph of SQuAD")
    parser.add_argument("--script", help="the official script of SQuAD 2.0, which squad2 runs")
    options = parser.parse_args()
    if "squad2" in options.parts and not options.script:
        parser.error("squad2 needs --script")
    tune_process()
    with tempfile.TemporaryDirectory() as work:
        for part in options.parts:
            for figures in PARTS[part](options, Path(work)):
                print(json.dumps({"part": part} | figures), flush=True)


if __name__ == "__main__":
    main()
