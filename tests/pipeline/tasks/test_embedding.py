"""task=embedding, from the split to the page."""

import json
import math
from collections import Counter
from itertools import product
from random import Random

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pytorch_lightning import Trainer
from scipy import stats
from sklearn.metrics import ndcg_score

import heedful as public
from heedful.pipeline.demo.grammar import ADJECTIVES, NOUNS
from heedful.pipeline.inference.scoring import ranking
from heedful.pipeline.interchange.folder import load_model
from heedful.pipeline.networks.heads.embedding import EmbeddingHead
from heedful.pipeline.tasks.embedding import EmbeddingTask
from heedful.preprocessing.stages.classification import Labelled
from heedful.preprocessing.storage.prepared import PreparedFolder

QUIET = {"accelerator": "cpu", "logger": False, "enable_checkpointing": False}
QUIET |= {"enable_progress_bar": False, "enable_model_summary": False}
COLUMNS = "text=query", "text_pair=passage"


def rows_of(count, seed=0):
    """Three queries for each passage. A negative is any other row's passage."""
    random = Random(seed)
    topics = [f"{a} {b.english} {c}" for (a, _), b, c in product(ADJECTIVES, NOUNS, "123")]
    topics = random.sample(topics, count // 3)
    rows = [
        [f"{verb} {x}", f"the {x} can laugh"] for x in topics for verb in ("find", "see", "call")
    ]
    return [[*row, random.choice(rows)[1], str(random.randint(0, 9) / 2)] for row in rows]


def table(path, rows, header="query passage other score"):
    path.write_text("".join("\t".join(row) + "\n" for row in [header.split(), *rows]))
    return path


@pytest.fixture(scope="module")
def prepare(heedful, task_texts):
    def prepared(folder, rows, *more):
        files = f"input={table(folder / 'in.tsv', rows)}", f"vocabulary={task_texts}/vocab.txt"
        heedful("prepare", "task=embedding", *files, *COLUMNS, *more, f"out={folder}/data")
        return folder / "data"

    return prepared


@pytest.fixture(scope="module")
def run(heedful, prepare, tmp_path_factory):
    folder = tmp_path_factory.mktemp("embedder")
    data = prepare(folder, rows_of(240), "negative=other", "valid_size=60")
    recipe = "trainer.max_steps=40", "batch_tokens=800", "optimizer.lr=0.005"
    heedful("train", f"data={data}", f"out={folder}/run", *heedful.small("bert"), *recipe)
    return folder / "run"


def test_dropout_is_left_out_only_in_a_short_run_from_a_checkpoint(run):
    data = PreparedFolder.open(run.parent / "data")
    architecture = load_model(run).architecture
    cases = (True, 2), (True, 3), (True, None), (False, 2)  # these few pairs get many epochs
    found = [EmbeddingTask.suggest(data, architecture, *case).dropout for case in cases]
    assert found == [0, 0.1, 0.1, 0.1]


def test_a_trained_embedder_goes_on_at_half_the_rate(prepare, run, tmp_path):
    plain = PreparedFolder.open(run.parent / "data")
    further = PreparedFolder.open(prepare(tmp_path, rows_of(60), f"vocabulary={run}"))
    rates = [EmbeddingTask.fine_tuning_lr(data, 128) for data in (plain, further)]
    assert rates == pytest.approx([3e-4, 1.5e-4])


def test_no_validation_passage_is_trained_on_not_even_as_a_negative(run):
    data = PreparedFolder.open(run.parent / "data")
    held = {texts[1] for texts in data.valid.values("texts", np.arange(len(data.valid)))}
    records = data.train.values("tokens", np.arange(len(data.train)))
    stored = [" ".join(data.vocabulary.tokens(ids)).replace(" ##", "") for ids in records]
    assert len(held) == 20 and not any(text in each for text in held for each in stored)
    kept = [row for row in rows_of(240) if row[1] not in held]
    assert [each.count("[CLS]") for each in stored] == [2 + (row[2] not in held) for row in kept]


def test_a_few_passages_for_many_queries_are_all_trained_on(prepare, tmp_path):
    rows = [[f"which way {n}", f"route {n % 9}", "", ""] for n in range(200)]
    assert PreparedFolder.open(prepare(tmp_path, rows)).valid is None


@pytest.mark.parametrize(
    "more, message",
    [
        ("text=query", "text_pair=. Found"),
        ("text=query text_pair=query", "a column of its own"),
        ("text=query text_pair=passage negative=other label=score", "not both"),
        ("text=query text_pair=passage negative=wrong", "wrong"),
        ("text=query text_pair=passage label=other", "real values. Mend it.\n"),
    ],
)
def test_columns_that_cannot_work_are_refused(heedful, tmp_path, more, message):
    files = f"input={table(tmp_path / 'in.tsv', rows_of(9))}", f"out={tmp_path}/data"
    assert message in heedful.refuses("prepare", "task=embedding", *files, *more.split())


@pytest.mark.parametrize("column", ["negative=other", "label=score"])
def test_micro_batches_give_the_gradient_of_the_formula(
    heedful, prepare, their_bert, tmp_path, monkeypatch, column
):
    rows = rows_of(9)
    rows += [[rows[0][0], rows[3][1], "", "1.0"], [rows[6][1], rows[1][0], rows[1][0], "3.0"]]
    data, (network, folder) = (
        prepare(tmp_path, rows, column, "valid_size=0"),
        their_bert("BertModel"),
    )
    vocabulary = PreparedFolder.open(data).vocabulary

    def cosine(*texts):
        framed = (torch.tensor([vocabulary.template.frame(x)]) for x in vocabulary.encode(texts))
        return 20 * torch.cosine_similarity(*(network(ids)[0][0].mean(0) for ids in framed), dim=0)

    own = torch.stack([cosine(query, passage) for query, passage, *_ in rows])
    if column == "label=score":
        ordered = product(zip(own, rows, strict=True), repeat=2)
        loss = sum((b - a).exp() for (a, x), (b, y) in ordered if x[3] > y[3]).log1p()
    else:
        candidates, loss = {text for row in rows for text in row[1:3] if text}, 0
        for logit, (query, *_) in zip(own, rows, strict=True):
            others = candidates - {query} - {row[1] for row in rows if row[0] == query}
            logits = torch.stack([logit, *(cosine(query, other) for other in others)])
            loss = loss - logits.log_softmax(0)[0] / len(rows)
    loss.backward()
    words = network.embeddings.word_embeddings.weight
    read, forward = [], EmbeddingHead.forward

    def counting(self, inputs):
        read.append(len(inputs.sequences.lengths))
        return forward(self, inputs)

    monkeypatch.setattr(EmbeddingHead, "forward", counting)
    plain = "optimizer=sgd optimizer.lr=1 optimizer.weight_decay=0 schedule=constant average=0"
    plain += " schedule.warmup=0 trainer.gradient_clip_val=0 model.dropout=0 trainer.max_steps=1"
    plain += " batch_tokens=900 trainer.accelerator=cpu trainer.precision=32-true"
    for tokens in 900, 4:  # the second has more micro-batches than texts
        out = tmp_path / str(tokens)
        files = f"data={data}", f"init={folder}", f"out={out}"
        metrics = json.loads(
            heedful("train", *files, f"micro_batch_tokens={tokens}", *plain.split())
        )
        assert metrics["train_loss"] == pytest.approx(loss.item(), 1e-4)
        stored = torch.load(out / "checkpoints/last.ckpt", weights_only=True)["state_dict"]
        moved = words - stored["network.bert.words.weight"]
        torch.testing.assert_close(moved, words.grad, atol=1e-4, rtol=0)
    width = 2 if column == "label=score" else 3
    assert read[0] == len({text for row in rows for text in row[:width] if text}) > read[1]


def test_both_passes_of_a_micro_batch_have_the_same_dropout(heedful, run, tmp_path, monkeypatch):
    seen, forward = {}, EmbeddingHead.forward

    def noting(self, inputs):
        vectors = forward(self, inputs)
        if self.training:
            seen.setdefault(tuple(inputs.tokens.tolist()), []).append(vectors.detach())
        return vectors

    monkeypatch.setattr(EmbeddingHead, "forward", noting)
    recipe = "trainer.max_steps=1 model.dropout=0.5 batch_tokens=300 micro_batch_tokens=100"
    files = f"data={run.parent}/data", f"out={tmp_path}/run"
    heedful("train", *files, *heedful.small("bert"), *recipe.split())
    assert sorted(map(len, seen.values())) == [1, 2, 2]
    assert all(torch.allclose(each[0], each[-1], atol=1e-6) for each in seen.values())


def test_an_own_trainer_logs_what_evaluate_finds_and_may_not_accumulate(run, tmp_path):
    module, data = public.lightning_modules(run.parent / "data", init=run, batch_tokens=800)
    (trainer := Trainer(max_epochs=1, **QUIET)).fit(module, datamodule=data)
    module.save(tmp_path / "model")
    scores = public.evaluate(checkpoint=tmp_path / "model", data=run.parent / "data")
    for key in scores["intervals"]:
        assert trainer.callback_metrics[f"valid_{key}"] == pytest.approx(scores[key], 1e-4)
    with pytest.raises(public.InputError, match="accumulate_grad_batches"):
        Trainer(max_epochs=1, accumulate_grad_batches=2, **QUIET).fit(module, datamodule=data)


def test_it_learns_and_is_scored_on_a_corpus_beside_bm25(heedful, run, tmp_path, monkeypatch):
    monkeypatch.setattr(ranking, "_PASSAGES_AT_ONCE", (7, 7))
    assert json.loads((run / "metrics.json").read_text())["recall_at_1"] > 80
    rows = [row[:2] for row in [*rows_of(240)[:9], *rows_of(60, seed=1)]]
    rows[-1] = ["<b>which way</b>", "route 7"]
    test = table(tmp_path / "test.tsv", rows, "query passage")
    corpus = [row[1] for row in rows_of(150, seed=2)]
    (tmp_path / "corpus.txt").write_text("\n".join([*corpus, "", f" {rows[0][1]} "]))
    files = {"input": test, "corpus": tmp_path / "corpus.txt", "report": tmp_path / "page.html"}
    scores = public.evaluate(checkpoint=run, **files)

    queries = list(dict.fromkeys(row[0] for row in rows))
    passages = list({*corpus, *(row[1] for row in rows)})
    embed = public.Predictor.load(run).embed
    cosines = embed(queries) @ embed(passages).T
    relevant = np.array([[[query, x] in rows for x in passages] for query in queries])
    ranks = stats.rankdata(-cosines, axis=1)[relevant]
    assert 0 < scores["recall_at_1"] == pytest.approx(100 * np.mean(ranks == 1))
    assert scores["recall_at_10"] == pytest.approx(100 * np.mean(ranks <= 10))
    assert scores["mrr_at_10"] == pytest.approx(100 * np.mean((ranks <= 10) / ranks))
    assert scores["ndcg_at_10"] == pytest.approx(100 * ndcg_score(relevant, cosines, k=10))
    loss = -torch.tensor(20 * cosines).log_softmax(1)[relevant].mean()
    assert scores["loss"] == pytest.approx(loss.item(), 1e-4)
    low, high = scores["intervals"]["recall_at_1"]
    assert low < scores["recall_at_1"] < high and scores["seen_in_training"] >= 3
    page = (tmp_path / "page.html").read_text()
    assert "BM25" in page and "&lt;b&gt;which way" in page and "<b>which" not in page
    arguments = f"checkpoint={run}", f"input={test}", f"corpus={files['corpus']}"
    assert "replace the input" in heedful.refuses(
        "evaluate", *arguments, f"report={files['corpus']}"
    )


TEXTS = st.lists(st.sampled_from("abcd你好"), min_size=1, max_size=6).map(" ".join)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.tuples(TEXTS, TEXTS), min_size=1, max_size=9), st.lists(TEXTS, max_size=90))
def test_bm25_ranks_as_its_formula_and_no_query_finds_itself(pairs, corpus):
    search = ranking.Search([Labelled(list(pair), "") for pair in pairs], lambda: corpus)
    counts = {text: Counter(text.split()) for text in {*corpus, *(pair[1] for pair in pairs)}}
    mean = np.mean([each.total() for each in counts.values()])
    holders = Counter(word for each in counts.values() for word in each)

    def score(query, text):
        damping = 1.2 * (0.25 + 0.75 * counts[text].total() / mean)
        return sum(
            math.log(1 + (len(counts) - holders[word] + 0.5) / (holders[word] + 0.5))
            * (counts[text][word] / (counts[text][word] + damping))
            for word in query.split()
        )

    for query, found in zip(search.records, search.by_bm25(), strict=True):
        allowed = [text for text in counts if text != query or (query, text) in pairs]
        best = sorted((score(query, text) for text in allowed), reverse=True)[:10]
        assert [score(query, text) for text in found if text] == pytest.approx(best, 1e-5)


def test_any_encoder_is_scored_on_labelled_pairs_and_against_a_baseline(their_bert, run, tmp_path):
    folder, rows = their_bert("BertForMaskedLM")[1], rows_of(30)
    files = {"input": table(tmp_path / "test.tsv", rows), "report": tmp_path / "page.html"}
    columns = {"text": "query", "text_pair": "other", "label": "score"}
    scores = public.evaluate(checkpoint=run, baseline=folder, **files, **columns)
    for prefix, model in ("", run), ("baseline_", folder):
        embed = public.Predictor.load(model).embed
        first, second = (embed([row[at] for row in rows], normalize=True) for at in (0, 2))
        compared = (first * second).sum(1), [float(row[3]) for row in rows]
        assert scores[f"{prefix}pearson"] == pytest.approx(100 * stats.pearsonr(*compared)[0], 1e-3)
        assert scores[f"{prefix}spearman"] == pytest.approx(100 * stats.spearmanr(*compared)[0])


def test_a_plain_baseline_embeds_the_columns_that_the_run_remembers(their_bert, run, tmp_path):
    plain, file = their_bert("BertForMaskedLM")[1], table(tmp_path / "test.tsv", rows_of(30))
    alone = public.evaluate(checkpoint=plain, input=file, text="query", text_pair="passage")
    beside = public.evaluate(checkpoint=run, baseline=plain, input=file)
    assert beside["baseline_recall_at_1"] == alone["recall_at_1"]
    assert beside["recall_at_1"] != alone["recall_at_1"]


@pytest.mark.parametrize("outputs", [1, 2])
def test_a_pair_classifier_reranks(their_bert, tmp_path, outputs):
    folder = their_bert("BertForSequenceClassification", num_labels=outputs)[1]
    rows = [row[:2] for row in rows_of(18)]
    passages = list(dict.fromkeys(row[1] for row in rows))
    judged = [[query, x, str(int(x == own))] for query, own in rows for x in passages]
    found = public.Predictor.load(folder).predict([row[:2] for row in judged])
    values = [x["value"] if outputs == 1 else x["probabilities"]["LABEL_1"] for x in found]
    ranks = stats.rankdata(-np.reshape(values, (18, 6)), axis=1).ravel()
    wanted = 100 * np.mean(1 / ranks[[row[2] == "1" for row in judged]])
    columns = {"checkpoint": folder, "text": "query", "text_pair": "passage"}
    pairs = table(tmp_path / "pairs.tsv", rows, "query passage")
    searched = public.evaluate(input=pairs, report=tmp_path / "page.html", **columns)
    labelled = table(tmp_path / "judged.tsv", judged, "query passage relevant")
    listed = public.evaluate(input=labelled, label="relevant", **columns)
    assert searched["mrr_at_10"] == pytest.approx(wanted) == listed["mrr_at_10"]
    assert ("pearson" if outputs == 1 else "accuracy") in listed
    assert np.ptp(listed["intervals"]["mrr_at_10"]) > 5


def test_predict_writes_the_same_vectors_in_each_format(heedful, run, tuned, tmp_path):
    texts = ["find big dog", "", "the cat"]
    pairs = table(tmp_path / "in.tsv", [[text, "route 7"] for text in texts], "query passage")
    files = f"checkpoint={run}", f"input={pairs}"
    wanted = public.Predictor.load(run).embed(texts)
    printed = [json.loads(line)["embedding"] for line in heedful("predict", *files).splitlines()]
    assert printed == [wanted[0].tolist(), None, wanted[2].tolist()]
    for name in "out.npy", "out.parquet":
        heedful("predict", *files, f"output={tmp_path / name}")
    np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), wanted, strict=True)
    np.testing.assert_array_equal(pd.read_parquet(tmp_path / "out.parquet").embedding[2], wanted[2])
    assert len(set(heedful("predict", *files, "prompt=document").splitlines())) == 1
    array = f"output={tmp_path}/other.npy"
    for more in "keep=query", f"checkpoint={tuned('classification')}":
        assert "only vectors" in heedful.refuses("predict", *files, array, more)
    assert "Choose from: query, document" in heedful.refuses("predict", *files, "prompt=qery")


def test_squads_own_file_gives_questions_and_paragraphs(run, tmp_path):
    rows = [row[:2] for row in rows_of(30)]
    paragraphs = [{"context": x, "qas": [{"question": query, "answers": []}]} for query, x in rows]
    (tmp_path / "dev.json").write_text(json.dumps({"data": [{"paragraphs": paragraphs}]}))
    files = tmp_path / "dev.json", table(tmp_path / "dev.tsv", rows, "question context")
    columns = {"checkpoint": run, "text": "question", "text_pair": "context"}
    nested, flat = (public.evaluate(input=file, **columns) for file in files)
    assert nested == flat
    more = table(tmp_path / "all.tsv", [row[:2] for row in rows_of(60)], "question context")
    settings = {"task": "embedding", "input": more, "text": "question", "text_pair": "context"}
    kept = [
        len(
            PreparedFolder.open(
                public.prepare(**settings, exclude=file, valid_size=0, out=out)
            ).train
        )
        for file, out in zip(files, (tmp_path / "a", tmp_path / "b"), strict=True)
    ]
    assert 0 < kept[0] == kept[1] < 60
