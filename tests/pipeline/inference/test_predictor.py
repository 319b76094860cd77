import itertools

import pytest
import torch

from heedful.pipeline.inference.predictor import Predictor
from heedful.pipeline.inference.predictors.squad import Answerer, Candidate, best_span
from heedful.pipeline.interchange.folder import load_model
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.queries import Query


@pytest.mark.parametrize("length, longest", [(1, 30), (5, 1), (9, 4), (7, 30)])
def test_the_best_span_is_that_of_trying_all(length, longest):
    torch.manual_seed(length)
    for scores in torch.randn(20, length, 2):
        spans = itertools.combinations_with_replacement(range(length), 2)
        tried = [(float(scores[a, 0] + scores[b, 1]), a, b) for a, b in spans if b - a < longest]
        assert best_span(scores, longest) == max(tried)


def pointing_at(answerer, first, last):
    """Make the network favour these tokens wherever they stand, and [CLS] most of all."""
    ids = [answerer.vocabulary.tokenizer.token_to_id(token) for token in (first, last)]

    def forward(inputs):
        rows = inputs.tokens.split(inputs.sequences.lengths.tolist())
        tokens = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)
        logits = 9.0 * (tokens[:, :, None] == torch.tensor(ids))
        logits[:, 0] = 10
        return logits.log_softmax(1)

    answerer.model.network.forward = forward


@pytest.mark.parametrize(
    "before, answer, after, tokens",
    [
        ("  🦉 ", "Zoe\u0308", "\u00a0paid  $40.", ("z", "##e")),
        ("  🦉 Zoe\u0308\u00a0", "paid  $40", ".", ("p", "##0")),
        ("再见，", "你好", "。", ("你", "好")),
        *(("dog " * n, "Bee and FLY", " cat" * 70, ("bee", "fly")) for n in (0, 20, 21, 22, 150)),
    ],
)
def test_an_answer_is_a_slice_of_the_context_from_any_window(tuned, before, answer, after, tokens):
    answerer = Answerer(load_model(tuned("squad")))
    pointing_at(answerer, *tokens)
    question = f"{answer} " * 99  # too long, and it holds the favoured tokens too
    (found,) = answerer.predict([Query([question, before + answer + after])])
    assert found["answer"] == answer
    assert (found["start"], found["end"]) == (len(before), len(before + answer))


def test_each_question_gets_one_prediction_even_with_no_context(tuned):
    asked = [("Which way?", ""), {"id": "x", "question": "", "context": "a. Route 3"}]
    asked.append(("Which way?", "\u200b"))
    empty, unasked, invisible = Predictor.load(tuned("squad")).predict(asked)
    nulls = dict.fromkeys(["answer", "start", "end", "score"])
    assert [empty, unasked] == [{"id": "1"} | nulls, {"id": "x"} | nulls]
    assert invisible == {"id": "3", "answer": "", "start": 0, "end": 0, "score": 0}


def test_none_among_rows_is_a_null_and_an_unused_column_may_hold_anything(tuned):
    rows = [{"text": "the bee", "other": {(1, 2): 3}}, None]
    first, second = Predictor.load(tuned("classification")).predict(rows)
    assert (first["label"], second["label"]) == ("bee", None)


def test_entities_have_offsets_into_the_raw_text(tuned):
    text = " \u200b the  DOGS can see my cat Route\u00a07"
    found, blank = Predictor.load(tuned("tagging")).predict([text, " "])
    assert found["words"] == ["the", "DOGS", "can", "see", "my", "cat", "Route", "7"]
    assert [tuple(entity.values())[:4] for entity in found["entities"]] == [
        (kind, part, text.index(part), text.index(part) + len(part))
        for kind, part in (("ANIMAL", "DOGS"), ("ANIMAL", "cat"), ("ROAD", "Route\u00a07"))
    ]
    assert blank == {"words": [], "tags": [], "entities": []}


def test_every_word_is_tagged_however_invisible_or_far_along(tuned):
    words = ["the", "dog", "\u200b", "\x97", "#", "my", "cat", "can"] * 75
    (found,) = Predictor.load(tuned("tagging")).predict([words])
    assert found["words"] == words and len(found["tags"]) == 600
    animals = [
        tag for word, tag in zip(words, found["tags"], strict=True) if word in ("dog", "cat")
    ]
    assert animals == ["B-ANIMAL"] * 150


def test_only_the_mask_filler_reads_a_special_token_and_only_the_mask(trained, tuned):
    text = "type [SEP] or [MASK], then [CLS]"
    (filled,) = Predictor.load(trained("bert")).predict([text])
    assert len(filled["masks"]) == 1 and "is_next" not in filled
    spelled = text.replace("[", "[ ").replace("]", " ]")
    classifier = Predictor.load(tuned("classification"))
    assert classifier.predict([text]) == classifier.predict([spelled])


def test_a_mask_that_is_cut_off_keeps_its_place(trained, caplog):
    pair = "[MASK] " + "dog " * 50 + "[MASK]", "the [MASK]"
    found, _ = Predictor.load(trained("bert")).predict([pair, "[MASK]"])
    assert [len(fillers) for fillers in found["masks"]] == [5, 0, 5]
    assert "Input 1 has" in caplog.text


def test_a_prediction_does_not_depend_on_its_batch(tuned, monkeypatch):
    monkeypatch.setattr("heedful.pipeline.inference.encoding.CPU_TOKENS", 30)
    predictor = Predictor.load(tuned("regression"))
    pairs = [("dog " * n, "tiny " * (1 + n % 4)) for n in (9, 4, 70, 2, 3, 1, 25)]
    alone = [predictor.predict([pair])[0]["value"] for pair in pairs]
    assert [each["value"] for each in predictor.predict(pairs)] == pytest.approx(alone, rel=1e-5)


@pytest.mark.parametrize(
    "inputs, message",
    [("a text", "a list of inputs"), ([7], "Input 1 is not a text"), (["a"], "pairs of texts")],
)
def test_input_of_the_wrong_form_gets_a_message(tuned, inputs, message):
    with pytest.raises(InputError, match=message):
        Predictor.load(tuned("regression")).predict(inputs)


def test_an_entitys_score_is_the_mean_probability_that_transformers_gives_its_tags(their_bert):
    tags = {0: "I-X", 1: "I-Y"}  # so that entities have several words
    network, folder = their_bert("BertForTokenClassification", id2label=tags)
    words = ["the", "dog", "and", "my", "cat", "see", "route", "7"]
    entries = (folder / "vocab.txt").read_text().split()
    ids = torch.tensor([[entries.index(each) for each in ["[CLS]", *words, "[SEP]"]]])
    best = network(ids).logits[0, 1:-1].detach().softmax(1).max(1)
    lengths = best.indices.unique_consecutive(return_counts=True)[1].tolist()
    wanted = [float(each.mean()) for each in best.values.split(lengths)]
    (found,) = Predictor.load(folder).predict([words])
    assert max(lengths) > 1
    assert [each["score"] for each in found["entities"]] == pytest.approx(wanted, abs=1e-5)


@pytest.mark.parametrize(
    "with_context, without, abstains", [(9, -12, True), (20, -1, False), (-9, -12, False)]
)
def test_an_imported_answerer_abstains_if_it_shows_that_it_has_learnt_to(
    their_bert, monkeypatch, with_context, without, abstains
):
    """The last does not know the language, and declines everything."""

    def candidates(self, queries):
        for question, context in (query.texts for query in queries):
            is_about = any(word in context for word in question[:-1].split() if len(word) > 3)
            yield Candidate({"answer": "x"}, with_context if is_about else without, 0.5)

    monkeypatch.setattr(Answerer, "candidates", candidates)
    folder, asked = their_bert("BertForQuestionAnswering")[1], [("Which way?", "No idea.")]
    model = Predictor.load(folder)
    marked = [{"question": "Which way?", "context": "No idea.", "is_impossible": True}]
    assert model.predict(marked)[0]["answer"] == ""
    assert model.predict(asked)[0]["answer"] == ("" if abstains else "x")
    assert Predictor.load(folder, unanswerable=False).predict(asked)[0]["answer"] == "x"
