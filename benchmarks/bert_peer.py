"""transformers' side of bert_finetuning.py. It reads, encodes and scores with no code of ours."""

import csv
import json
import sys
from abc import ABC, abstractmethod
from contextlib import redirect_stdout
from itertools import groupby
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
import transformers
from scipy.stats import pearsonr, spearmanr
from seqeval.metrics import f1_score as entity_f1
from sklearn.metrics import accuracy_score, f1_score
from torchmetrics.functional.text import squad
from xopen import xopen

Features = list[dict[str, Any]]


class Peer(ABC):
    recipe: ClassVar[tuple[int, int]]  # the batch size and the epochs of its examples
    collator: ClassVar[Any] = transformers.DataCollatorWithPadding

    def __init__(self, name: str, train: Path, columns: dict[str, str]) -> None:
        self.name, self.train_file, self.columns = name, train, columns
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(name)

    @abstractmethod
    def start(self) -> tuple[Any, Features]:
        """The network to train, and the encoded training data."""

    @abstractmethod
    def score(self, file: Path) -> dict[str, float]: ...

    def train(
        self, work: Path, seed: int, rate: float, records: int, epochs: float, bf16: bool
    ) -> None:
        transformers.set_seed(seed)
        self.network, features = self.start()
        arguments = transformers.TrainingArguments(
            work,
            learning_rate=rate,
            per_device_train_batch_size=records,
            num_train_epochs=epochs,
            seed=seed,
            bf16=bf16,
            use_cpu=not torch.cuda.is_available(),
            save_strategy="no",
            disable_tqdm=True,
        )
        collator = self.collator(self.tokenizer, pad_to_multiple_of=8 if bf16 else None)
        with redirect_stdout(sys.stderr):
            transformers.Trainer(self.network, arguments, collator, features).train()
        self.network.save_pretrained(work)
        self.network = type(self.network).from_pretrained(work).to(arguments.device)  # for fp32

    @torch.no_grad()
    def outputs(self, features: Features) -> list[list[np.ndarray]]:
        """For each input, its row of each of the network's outputs."""
        rows: list[Any] = [None] * len(features)
        order = sorted(range(len(features)), key=lambda n: len(features[n]["input_ids"]))
        for first in range(0, len(order), 16):
            chosen = order[first : first + 16]
            inputs = [{k: features[n][k] for k in self.tokenizer.model_input_names} for n in chosen]
            batch = self.tokenizer.pad(inputs, return_tensors="pt").to(self.network.device)
            outputs = [each.cpu().numpy() for each in self.network(**batch).values()]
            for row, n in enumerate(chosen):
                rows[n] = [output[row] for output in outputs]
        return rows


class Classification(Peer):
    recipe = (32, 3)

    def start(self) -> tuple[Any, Features]:
        features = self.encode(self.train_file)
        self.real = any(each["labels"] % 1 for each in features)
        if not self.real:
            features = [each | {"labels": int(each["labels"])} for each in features]
        auto = transformers.AutoModelForSequenceClassification
        return auto.from_pretrained(self.name, num_labels=1 if self.real else 2), features

    def encode(self, file: Path) -> Features:
        with xopen(file, encoding="utf-8-sig", newline="\n", threads=0) as lines:
            rows = list(csv.DictReader(lines, delimiter="\t", quoting=csv.QUOTE_NONE))
        *texts, labels = ([row[column] for row in rows] for column in self.columns.values())
        encoded = self.tokenizer(*texts, truncation=True, max_length=128)
        return _by_row(encoded.data | {"labels": list(map(float, labels))})

    def score(self, file: Path) -> dict[str, float]:
        features = self.encode(file)
        labels = [each["labels"] for each in features]
        logits = np.array([logits for (logits,) in self.outputs(features)], np.float64)
        if self.real:
            measures, predicted = {"pearson": pearsonr, "spearman": spearmanr}, logits[:, 0]
            return {name: 100 * f(labels, predicted).statistic for name, f in measures.items()}
        measures = {"accuracy": accuracy_score, "f1": f1_score}
        return {name: 100 * f(labels, logits.argmax(1)) for name, f in measures.items()}


class Tagging(Peer):
    recipe = (8, 3)
    collator = transformers.DataCollatorForTokenClassification

    def start(self) -> tuple[Any, Features]:
        words, tags = read_conll(self.train_file)
        labels = sorted({tag for sentence in tags for tag in sentence})
        features, firsts = self.encode(words)
        for feature, first_pieces, sentence in zip(features, firsts, tags, strict=True):
            feature["labels"] = [-100] * len(feature["input_ids"])
            for word, position in first_pieces.items():
                feature["labels"][position] = labels.index(sentence[word])
        auto = transformers.AutoModelForTokenClassification
        return auto.from_pretrained(self.name, id2label=dict(enumerate(labels))), features

    def encode(self, sentences: list[list[str]]) -> tuple[Features, list[dict[int, int]]]:
        """With the position of each word's first piece."""
        encoded = self.tokenizer(sentences, is_split_into_words=True)
        words = (encoded.word_ids(row) for row in range(len(sentences)))
        firsts = [{word: each.index(word) for word in each if word is not None} for each in words]
        return _by_row(encoded.data), firsts

    def tags(self, sentences: list[list[str]]) -> list[list[str]]:
        features, firsts = self.encode(sentences)
        names = self.network.config.id2label
        return [
            [names[logits[at[n]].argmax()] if n in at else "O" for n in range(len(words))]
            for words, at, (logits,) in zip(sentences, firsts, self.outputs(features), strict=True)
        ]

    def score(self, file: Path) -> dict[str, float]:
        words, tags = read_conll(file)
        return {"f1": 100 * entity_f1(tags, self.tags(words))}


class Squad(Peer):
    recipe = (12, 2)

    def start(self) -> tuple[Any, Features]:
        questions, encoded = self.encode(self.train_file)
        features = _by_row({key: encoded[key] for key in self.tokenizer.model_input_names})
        for window, feature in enumerate(features):
            answer = questions[encoded["overflow_to_sample_mapping"][window]]["answers"][0]
            start, text = answer["answer_start"], answer["text"]
            ends = [encoded.char_to_token(window, at, 1) for at in (start, start + len(text) - 1)]
            feature["start_positions"], feature["end_positions"] = (0, 0) if None in ends else ends
        return transformers.AutoModelForQuestionAnswering.from_pretrained(self.name), features

    def encode(self, file: Path) -> tuple[Features, Any]:
        with xopen(file, encoding="utf-8", threads=0) as text:
            paragraphs = [each for part in json.load(text)["data"] for each in part["paragraphs"]]
        questions = [qa | {"context": each["context"]} for each in paragraphs for qa in each["qas"]]
        return questions, self.tokenizer(
            [each["question"].strip() for each in questions],
            [each["context"] for each in questions],
            truncation="only_second",
            max_length=384,
            stride=128,
            return_overflowing_tokens=True,
            return_offsets_mapping=True,
        )

    def score(self, file: Path) -> dict[str, float]:
        questions, encoded = self.encode(file)
        best = [(-np.inf, "")] * len(questions)
        for window, (starts, ends) in enumerate(self.outputs(_by_row(encoded.data))):
            context = np.flatnonzero([side == 1 for side in encoded.sequence_ids(window)])
            lengths = context - context[:, None]
            sums = starts[context, None] + ends[context]
            sums[(lengths < 0) | (lengths >= 30)] = -np.inf
            first, last = context[list(np.unravel_index(sums.argmax(), sums.shape))]
            n, spans = encoded["overflow_to_sample_mapping"][window], encoded["offset_mapping"]
            answer = questions[n]["context"][spans[window][first][0] : spans[window][last][1]]
            best[n] = max(best[n], (sums.max(), answer))
        self.answers, given, wanted = [answer for _, answer in best], [], []
        for asked, (_, answer) in zip(questions, best, strict=True):
            references = [each["text"] for each in asked["answers"]]
            given.append({"id": asked["id"], "prediction_text": answer})
            wanted.append({"id": asked["id"], "answers": {"text": references}})
        return {name: score.item() for name, score in squad(given, wanted).items()}


PEERS = {"classification": Classification, "tagging": Tagging, "squad": Squad}


def read_conll(file: Path) -> tuple[list[list[str]], list[list[str]]]:
    lines = file.read_text(encoding="utf-8").split("\n")
    rows = [[] if line.startswith("-DOCSTART-") else line.split() for line in lines]
    sentences = [list(group) for filled, group in groupby(rows, bool) if filled]
    return [[row[0] for row in s] for s in sentences], [[row[-1] for row in s] for s in sentences]


def _by_row(columns: dict[str, list[Any]]) -> Features:
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
