"""Imported BERTs beside transformers, in fp32 on the CPU.

    python benchmarks/bert_parity.py DATA ids logits instances tags

ids        the token ids of every line of DATA/wikipedia-en
logits     the largest difference in masked-LM and next-sentence logits, on our instances
instances  the scores of the published weights on our instances, which checks labels and masks
tags       the tags of a published tagger on DATA/wikigold/wikigold.conll.txt
"""

import argparse
import json
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from bert_peer import Tagging, read_conll
from seqeval.metrics import f1_score

from heedful.pipeline.inference.predictor import Predictor
from heedful.pipeline.inference.scoring.label_scores import TagResult, tag_scores
from heedful.pipeline.interchange.folder import load_model
from heedful.pipeline.ops.hardware import tune_process
from heedful.pipeline.ops.packed import Packed
from heedful.pipeline.tasks.pretraining import Instances, PretrainingTask
from heedful.preprocessing.prepare import prepare
from heedful.preprocessing.readers.files import find_files
from heedful.preprocessing.readers.lines import read_raw_lines
from heedful.preprocessing.stages.pretraining import PretrainingStage
from heedful.preprocessing.storage.prepared import PreparedFolder
from heedful.preprocessing.tokenization.importing import import_vocabularies

BERT, TAGGER = "google-bert/bert-base-uncased", "dslim/bert-base-NER"
COMPARED_INSTANCES = 32


class Parity:
    def __init__(self, options: argparse.Namespace, work: Path) -> None:
        self.options, self.work = options, work
        self.wikipedia = str(options.data / "wikipedia-en")

    @cached_property
    def task(self) -> PretrainingTask:
        return PretrainingTask(load_model(BERT))

    @cached_property
    def prepared(self) -> PreparedFolder:
        out = self.work / "instances"
        prepare(PretrainingStage(input=self.wikipedia, vocabulary=BERT, out=str(out), workers=1))
        return PreparedFolder.open(out)

    def ids(self) -> dict[str, Any]:
        lines = [line for file in find_files(self.wikipedia) for line in read_raw_lines(file)]
        ours = import_vocabularies(BERT)[0].encode(lines)
        tokenizer = transformers.AutoTokenizer.from_pretrained(BERT)
        theirs = tokenizer(lines, add_special_tokens=False, verbose=False)["input_ids"]
        different = sum(a != b for a, b in zip(ours, theirs, strict=True))
        return {"lines": len(lines), "tokens": sum(map(len, ours)), "different_lines": different}

    @torch.no_grad()
    def logits(self) -> dict[str, Any]:
        """Each instance alone in transformers is the reference.

        A batch rounds differently from a single instance, so the gap is given for both. The gap
        between their own two attention kernels shows how much rounding alone makes.
        """
        split, auto = self.prepared.train, transformers.AutoModelForPreTraining
        examples, peer = (
            self.task.examples(self.prepared, split, seed=0),
            auto.from_pretrained(BERT),
        )
        eager = auto.from_pretrained(BERT, attn_implementation="eager")
        indices = np.linspace(0, len(split) - 1, COMPARED_INSTANCES).astype(np.int64)
        gaps = defaultdict(list)
        for index, packed in zip(indices, self._logits(examples.eval_batch(indices)), strict=True):
            one = examples.eval_batch(index[None])
            inputs = {
                "input_ids": one.inputs.tokens[None],
                "token_type_ids": one.inputs.segments[None],
            }
            reference = peer(**inputs).to_tuple()
            found = {
                "ours_alone": next(self._logits(one)),
                "ours_packed": packed,
                "theirs_eager": eager(**inputs).to_tuple(),
            }
            for name, pair in found.items():
                for head, logits, wanted in zip(("mlm", "nsp"), pair, reference, strict=True):
                    gaps[f"{name}_{head}"].append((logits - wanted).abs().max().item())
        return {"instances": len(indices)} | {name: max(each) for name, each in gaps.items()}

    def _logits(self, batch: Instances) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        """Of each instance: the masked-LM logits at every token, and the next-sentence logits."""
        network = self.task.network
        tokens, segments, positions, _, (lengths, *_), *_ = batch.inputs
        packed, rows = Packed(tokens, positions, lengths), np.arange(len(tokens))
        states, pairs = network(network.inputs(packed, segments.numpy(), rows))
        words = map(network.word_logits, states.split(lengths.tolist()))
        return zip(words, pairs, strict=True)

    def instances(self) -> dict[str, Any]:
        split = self.prepared.train
        indices = np.linspace(0, len(split) - 1, self.options.records).astype(np.int64)
        examples, results = self.task.examples(self.prepared, split, seed=0), []
        with torch.no_grad():
            for chunk in np.array_split(indices, max(1, len(indices) // 16)):
                results += self.task.eval_step(examples.eval_batch(chunk), final=True)
        return {"instances": len(results)} | self.task.metrics(results)

    def tags(self) -> dict[str, Any]:
        file = self.options.data / "wikigold" / "wikigold.conll.txt"
        words, tags = (side[: self.options.records] for side in read_conll(file))
        ours = [each["tags"] for each in Predictor.load(TAGGER, device="cpu").predict(words)]
        peer = Tagging(TAGGER, file, {})
        peer.network = transformers.AutoModelForTokenClassification.from_pretrained(TAGGER)
        theirs = peer.tags(words)
        results = [TagResult.of(*each, by_entity=True) for each in zip(tags, ours, strict=True)]
        return {
            "sentences": len(words),
            "words": sum(map(len, words)),
            "different_sentences": sum(a != b for a, b in zip(ours, theirs, strict=True)),
            "f1": tag_scores(results, by_entity=True)["f1"],
            "seqeval_f1_of_theirs": 100 * f1_score(tags, theirs),
        }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="+", choices=("ids", "logits", "instances", "tags"))
    parser.add_argument("--records", type=int, default=500, help="instances, and tagged sentences")
    options = parser.parse_args()
    tune_process()
    with tempfile.TemporaryDirectory() as work:
        parity = Parity(options, Path(work))
        for part in options.parts:
            print(json.dumps({"part": part} | getattr(parity, part)()), flush=True)


if __name__ == "__main__":
    main()
