"""Training and scoring embedders, beside sentence-transformers.

    python benchmarks/embedders.py DATA training --rates 1e-4 3e-4 1e-3 --trial-pairs 2000
    python benchmarks/embedders.py DATA defaults
    python benchmarks/embedders.py DATA scoring --model sentence-transformers/all-MiniLM-L6-v2

DATA holds squad-v1.1/ and stsb/. A pair is a question and its paragraph. In `training`, each side
tries every rate for one epoch, and is scored on held-out training articles. Its best rate then
trains on --pairs, and only that model is scored on dev. Without --trial-pairs, the best trial is
that model. The peer gets as many pairs in a step as heedful chooses, no duplicates in a batch,
our precision and our settings of the allocator. Seconds run from raw pairs to a saved model: the
processor's, or with a GPU the clock's. `defaults` trains heedful alone, with no settings.
"""

import argparse
import json
import math
import sys
import tempfile
import time
from contextlib import redirect_stdout
from pathlib import Path
from random import Random

import datasets
import sentence_transformers as st
import torch
from common import lines_of, written
from sentence_transformers.sentence_transformer import evaluation, losses
from xopen import xopen

import heedful
from heedful.pipeline.ops.hardware import default_device, has_fast_bf16, tune_process

COLUMNS = {"text": "question", "text_pair": "paragraph"}
SCORES = {"recall_at_1": "recall@1", "recall_at_10": "recall@10"}
SCORES |= {"mrr_at_10": "mrr@10", "ndcg_at_10": "ndcg@10"}
ON_GPU = torch.cuda.is_available()
clock = time.perf_counter if ON_GPU else time.process_time

Pairs = list[dict[str, str]]


def articles_of(file: Path) -> list[Pairs]:
    with xopen(file, encoding="utf-8") as text:
        articles = [each["paragraphs"] for each in json.load(text)["data"]]
    return [
        [
            {"question": asked["question"].strip(), "paragraph": each["context"].strip()}
            for each in article
            for asked in each["qas"]
        ]
        for article in articles
    ]


def joined(articles: list[Pairs], most: int | None = None) -> Pairs:
    pairs = [pair for article in articles for pair in article]
    return Random(0).sample(pairs, min(most or len(pairs), len(pairs)))


def our_scores(model: str | Path, pairs: Pairs, length: int) -> dict[str, float]:
    scores = heedful.evaluate(checkpoint=model, input=pairs, max_length=length, **COLUMNS)
    return {key: scores[key] for key in SCORES} | {"interval": scores["intervals"]["recall_at_1"]}


def train_ours(options: argparse.Namespace, pairs: Pairs, rate: float, out: Path) -> int:
    """Gives the steps."""
    file, data = written(out.with_suffix(".jsonl"), map(json.dumps, pairs)), out.with_suffix(".d")
    reading = {"vocabulary": options.model, "max_length": options.max_length, "valid_size": 0}
    heedful.prepare(task="embedding", input=file, out=data, **COLUMNS, **reading)
    recipe = "trainer.max_epochs=1", f"optimizer.lr={rate}", f"seed={options.seed}"
    return heedful.train(*recipe, *options.set, data=data, out=out)["steps"]


def train_peer(
    options: argparse.Namespace, pairs: Pairs, rate: float, out: Path, steps: int
) -> int:
    model = st.SentenceTransformer(options.model)
    model.max_seq_length = options.max_length
    for layer in model.modules():
        if isinstance(layer, torch.nn.Dropout) and options.peer_dropout is not None:
            layer.p = options.peer_dropout
    arguments = st.SentenceTransformerTrainingArguments(
        output_dir=str(out),
        num_train_epochs=1,
        per_device_train_batch_size=math.ceil(len(pairs) / steps),
        learning_rate=rate,
        warmup_steps=0.1,
        weight_decay=0.01,
        batch_sampler="no_duplicates",
        seed=options.seed,
        use_cpu=not ON_GPU,
        bf16=has_fast_bf16(default_device()),
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
        dataloader_pin_memory=ON_GPU,
    )
    loss, table = losses.MultipleNegativesRankingLoss(model), datasets.Dataset.from_list(pairs)
    trainer = st.SentenceTransformerTrainer(model, arguments, table, loss=loss)
    with redirect_stdout(sys.stderr):
        steps = trainer.train().global_step
    model.save(str(out), create_model_card=False)
    return steps


def show(**figures: object) -> None:
    rounded = json.loads(json.dumps(figures), parse_float=lambda text: round(float(text), 6))
    print(json.dumps(rounded), flush=True)


def training(options: argparse.Namespace, dev: Pairs, work: Path) -> None:
    articles = articles_of(options.data / "squad-v1.1/train-subset-v1.1.json.gz")
    held, length = joined(articles[-options.held_out :]), options.max_length
    steps: dict[int, int] = {}  # ours, by the number of pairs

    def trained(side: str, pairs: Pairs, rate: float) -> tuple[Path, dict[str, object]]:
        out, began = Path(tempfile.mkdtemp(dir=work), "model"), clock()
        if side == "heedful":
            taken = steps[len(pairs)] = train_ours(options, pairs, rate, out)
        else:
            taken = train_peer(options, pairs, rate, out, steps[len(pairs)])
        seconds = clock() - began
        return out, {
            "side": side,
            "rate": rate,
            "pairs": len(pairs),
            "steps": taken,
            "seconds": seconds,
        }

    tried = joined(articles[: -options.held_out], options.trial_pairs or options.pairs)
    for side in "heedful", "sentence-transformers":
        trials = []
        for rate in options.rates:
            model, figures = trained(side, tried, rate)
            scores = our_scores(model, held, length)
            show(scored="held out", questions=len(held), **figures, **scores)
            trials.append((scores["ndcg_at_10"], rate, model, figures))
        _, rate, model, figures = max(trials)
        if options.trial_pairs:
            model, figures = trained(side, joined(articles, options.pairs), rate)
        show(scored="dev", questions=len(dev), **figures, **our_scores(model, dev, length))
    show(scored="dev", side="untrained", **our_scores(options.model, dev, length))


def defaults(options: argparse.Namespace, dev: Pairs, work: Path) -> None:
    articles = articles_of(options.data / "squad-v1.1/train-subset-v1.1.json.gz")
    file = written(work / "pairs.jsonl", map(json.dumps, joined(articles, options.pairs)))
    began, data, run = clock(), work / "data", work / "run"
    heedful.prepare(task="embedding", input=file, out=data, vocabulary=options.model, **COLUMNS)
    steps = heedful.train(f"seed={options.seed}", *options.set, data=data, out=run)["steps"]
    seconds = clock() - began
    show(scored="dev", steps=steps, seconds=seconds, **our_scores(run, dev, options.max_length))


def scoring(options: argparse.Namespace, dev: Pairs, work: Path) -> None:
    model = st.SentenceTransformer(options.model)
    model.max_seq_length = options.max_length
    relevant: dict[str, set[str]] = {}
    for pair in dev:
        relevant.setdefault(pair["question"], set()).add(pair["paragraph"])
    queries, corpus = ({pair[key]: pair[key] for pair in dev} for key in COLUMNS.values())
    theirs = evaluation.InformationRetrievalEvaluator(queries, corpus, relevant)(model)
    sizes = {"scored": "dev", "queries": len(queries), "paragraphs": len(corpus)}
    show(**sizes, side="heedful", **our_scores(options.model, dev, options.max_length))
    show(**sizes, side="peer", **{k: 100 * theirs[f"cosine_{v}"] for k, v in SCORES.items()})

    file, names = options.data / "stsb/dev.tsv", ("pearson", "spearman")
    header, *rows = (line.split("\t") for line in lines_of(file))
    columns = {"text": "sentence1", "text_pair": "sentence2", "label": "score"}
    first, second, labels = ([row[header.index(x)] for row in rows] for x in columns.values())
    theirs = evaluation.EmbeddingSimilarityEvaluator(first, second, [*map(float, labels)])(model)
    ours = heedful.evaluate(checkpoint=options.model, input=file, **columns)
    show(scored="stsb", side="heedful", **{name: ours[name] for name in names})
    show(scored="stsb", side="peer", **{name: 100 * theirs[f"{name}_cosine"] for name in names})


def main() -> None:
    trials = {each.__name__: each for each in (training, defaults, scoring)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=lambda path: Path(path).absolute())
    parser.add_argument("what", choices=trials)
    parser.add_argument("--model", default="google/bert_uncased_L-2_H-128_A-2")
    parser.add_argument("--rates", type=float, nargs="+", default=[1e-4, 3e-4, 1e-3])
    parser.add_argument("--pairs", type=int, help="a fixed sample to train on; by default all")
    parser.add_argument("--trial-pairs", type=int, help="a smaller one to choose the rate on")
    parser.add_argument("--held-out", type=int, default=4, help="the last training articles")
    parser.add_argument("--dev-articles", type=int, help="the first so many; by default all")
    parser.add_argument("--max-length", type=int, default=256)
    parser.add_argument("--peer-dropout", type=float, help="by default the model's own")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--set", nargs="+", default=[], help="further settings of heedful train")
    options = parser.parse_args()
    tune_process()
    dev = joined(articles_of(options.data / "squad-v1.1/dev-v1.1.json.gz")[: options.dev_articles])
    with tempfile.TemporaryDirectory() as work:
        trials[options.what](options, dev, Path(work))


if __name__ == "__main__":
    main()
