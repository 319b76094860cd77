"""The page's controls, in the machine's own Chromium. It opens local files and has no network."""

import json
import shutil
from base64 import b64decode
from itertools import count, pairwise
from pathlib import Path

import numpy as np
import pytest

from heedful.pipeline.inference.scoring import bootstrap
from heedful.pipeline.inference.scoring import label_scores as scoring
from heedful.pipeline.inference.scoring.translation_scores import Scorer
from heedful.pipeline.inference.search.engine import Alignment
from heedful.pipeline.interchange.folder import load_model
from heedful.pipeline.reports import answers, classes, tags
from heedful.pipeline.reports.attention import words_of
from heedful.pipeline.reports.history import TrainingHistory
from heedful.pipeline.reports.page import render_page
from heedful.pipeline.reports.translations import TranslationEvaluation
from heedful.pipeline.reports.uncertainty import with_uncertainty
from heedful.pipeline.reports.verdict import Verdict
from heedful.pipeline.tasks.squad import ScoredAnswer
from heedful.preprocessing.prepare import prepare
from heedful.preprocessing.reporting import blocks
from heedful.preprocessing.reporting.page import render_page as render_prepared
from heedful.preprocessing.stages.classification import Labelled
from heedful.preprocessing.stages.squad import Answered
from heedful.preprocessing.stages.tagging import Tagged
from heedful.preprocessing.stages.translation import TranslationStage
from heedful.preprocessing.storage.prepared import PreparedFolder

BROWSER = next(
    filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
)
MARKUP = "</script><img src=x onerror=\"document.title='ran'\"> {{ 7 * 7 }}"
LINES = [f"the number of this line is {n} and no other" for n in range(40)]

pytestmark = pytest.mark.skipif(BROWSER is None, reason="needs Chromium")


@pytest.fixture(scope="module")
def tab():
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        no_hosts = "--host-resolver-rules=MAP * ~NOTFOUND"
        browser = playwright.chromium.launch(executable_path=BROWSER, args=[no_hosts])
        tab, faults = browser.new_page(offline=True, viewport={"width": 360, "height": 700}), []
        tab.on("pageerror", lambda error: faults.append(error))
        tab.on("console", lambda message: faults.append(message.text))
        tab.on("request", lambda asked: asked.url.startswith("file:") or faults.append(asked.url))
        yield tab
        browser.close()
    assert not faults


@pytest.fixture
def show(tab, tmp_path, monkeypatch):
    """Opens the page of a made evaluation, which has no encoder to attend."""
    monkeypatch.setattr(bootstrap, "RESAMPLES", (100, 100))
    for module in answers, classes, tags:
        monkeypatch.setattr(module, "encoder_attention", lambda *_: blocks.Section("", []))
    files = (tmp_path / f"{number}.html" for number in count())

    def shown(evaluation, history=None, seen=None):
        evaluation = with_uncertainty(evaluation, seen)
        verdict = history.verdict(evaluation) if history else Verdict.of(evaluation)
        (file := next(files)).write_text(render_page("a", evaluation, verdict, history), "utf-8")
        tab.goto(file.as_uri())

    return shown


def classified(labels, predicted, names="abc", confidences=None, texts=None):
    labels, predicted = np.array(labels), np.array(predicted)
    confidences = np.linspace(1, 0.5, len(labels)) if confidences is None else confidences
    scores = scoring.class_scores(labels, predicted, len(names), 0) | {"loss": 1.0}
    scores |= {"per_class": scoring.scores_by_class(labels, predicted, names)["per_class"]}
    results = list(map(classes.Classified, labels, predicted, np.ones(len(labels)), confidences))
    records = [Labelled([text], "") for text in texts or map("text {}".format, range(len(labels)))]
    return classes.ClassEvaluation(name="", scores=scores, results=results, records=records)


def translated(outputs, references=LINES, sources=None, **more):
    scorer, sources = Scorer(references), sources or [f"Zeile {n}" for n in range(len(outputs))]
    return TranslationEvaluation(
        name="",
        scores=scorer.scores(outputs),
        results=outputs,
        records=sources,
        scorer=scorer,
        **more,
    )


def history_of(scores, rows=(), **more):
    metrics = scores | {"steps": 9, "best_step": 9, "train_seconds": 1.0} | more
    unused = {key: {} for key in ("samples", "given", "resolved", "defaults")}
    return TrainingHistory(metrics=metrics, rows=list(rows), monitor="bleu", **unused)


def texts(locator):
    return [" ".join(text.split()) for text in locator.all_inner_texts()]


def fits(tab):
    return tab.evaluate("document.documentElement.scrollWidth") <= 360


def test_a_list_is_searched_sorted_and_filtered_and_text_stays_text(tab, heedful, tmp_path):
    references = [f"this is line {n} of all" for n in range(70)] + [
        "هذا كتاب جديد",
        "我喜欢猫",
        "a",
    ]
    ours = [line[: 3 + n % 19] for n, line in enumerate(references[:-1])] + [MARKUP + "x" * 300]
    files = {"target": references, "hypotheses": ours, "baseline": [r[:12] for r in references]}
    for name, lines in files.items():
        (tmp_path / name).write_text("\n".join(lines) + "\n", encoding="utf-8")
    heedful("evaluate", *(f"{k}={tmp_path / k}" for k in files), f"report={tmp_path}/a.html")
    tab.goto((tmp_path / "a.html").as_uri())
    section = tab.locator("#translations")
    items, search = section.locator("li"), section.get_by_label("Search")

    def first_figures(items):
        return list(map(float, items.locator("span:first-of-type data").all_inner_texts()))

    assert items.count() == 8 and first_figures(items) == sorted(first_figures(items))
    section.get_by_role("button", name="Show more").press("Enter")
    assert items.count() == 58 and items.nth(8).evaluate("e => e === document.activeElement")
    section.get_by_label("Sort").select_option(label="highest chrF")
    assert first_figures(items)[0] == 100
    search.fill("LINE 41 ")  # the words may stand anywhere
    assert sorted(items.locator("bdi").all_inner_texts()) == ["Sentence 41", "Sentence 42"]
    search.fill("كتاب")
    assert items.locator("dd").first.evaluate("e => getComputedStyle(e).direction") == "rtl"
    search.fill("onerror")
    assert MARKUP in items.inner_text() and not tab.locator("img").count()
    assert fits(tab)

    against = tab.locator("#against-the-baseline")
    for kind, sign in ("worse", -1), ("better", 1):
        against.get_by_label("Show").select_option(f"{kind} than the baseline")
        assert set(np.sign(first_figures(against.locator("li")))) == {sign}


def test_a_word_lights_up_what_the_chosen_heads_attended_to(tab, trained):
    tab.goto((trained("transformer") / "report.html").as_uri())
    look = tab.locator(".look").first
    words, sources = look.get_by_role("button"), look.locator(".source span")
    weights = np.frombuffer(b64decode(look.get_attribute("data-weights")), np.uint8)
    weights = weights.reshape(2, 4, words.count(), sources.count()) / 255

    def assert_shows(expected):
        shown = sources.evaluate_all("all => all.map(e => e.style.getPropertyValue('--share'))")
        assert [float(s[:-1]) for s in shown] == pytest.approx(75 * expected / expected.max())

    words.nth(2).hover()
    assert_shows(weights[:, :, 2].mean((0, 1)))
    tab.get_by_label("Layer").select_option(label="2")
    tab.get_by_label("Head").select_option(label="3")
    words.nth(2).press("ArrowLeft")
    assert_shows(weights[1, 2, 1])
    assert fits(tab)
    tab.goto("about:blank")
    tab.go_back()
    assert tab.get_by_label("Layer").evaluate("e => e.selectedOptions[0].text") == "2"
    assert_shows(weights[1, 2, 1])


def test_attention_is_that_of_translate(tab, heedful, trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = [
        "My dogs love the horse. We laugh.",
        "THE HORSES FIND THE OWLS.",
        "The <b>big</b> owls.",
    ]
    Path("en").write_text("\n".join(lines) + "\n")
    model, vocabulary = f"checkpoint={trained('gru')}", load_model(trained("gru")).vocabulary
    heedful("evaluate", model, "source=en", "target=en", "beam=2", "report=a.html")
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)
    heedful("translate", model, "input=en", "beam=2", "attention=out")
    tab.goto((tmp_path / "a.html").as_uri())
    shown = {
        tuple(texts(look.locator(".source span"))): look.get_attribute("data-weights")
        for look in tab.locator(".look").all()
    }
    for number in 1, 2, 3:
        drawn = json.loads(Path(f"out/{number}.json").read_text("utf-8"))
        (source, columns), (_, rows) = (
            words_of(drawn[x], vocabulary) for x in ("source", "target")
        )
        weights = np.reshape(drawn["weights"], (len(drawn["target"]), len(drawn["source"])))
        expected = [
            weights[a:b, c:d].sum(1).mean()
            for a, b in pairwise([*rows, None])
            for c, d in pairwise([*columns, None])
        ]
        ours = np.frombuffer(b64decode(shown[tuple(source)]), np.uint8) / 255
        assert ours == pytest.approx(expected, abs=0.005)
    assert "beam=2 input=FILE attention=DIR" in tab.locator("#attention").inner_text()


def looking(trained, words):
    """An evaluation's fields for a model that reads and writes a row's `words`."""

    def align(row, *_):
        tokens = [f"▁{word}" for word in words(row)]
        return Alignment(tokens, tokens, np.eye(len(tokens))[None, None])

    return {"model": load_model(trained("gru")), "align": align}


def test_the_worst_translation_opens_its_attention(tab, show, trained):
    outputs = [line if n != 33 else "nothing" for n, line in enumerate(LINES)]
    show(translated(outputs, **looking(trained, lambda row: ["row", str(row)])))
    tab.locator("#translations li").first.get_by_role("link", name="its attention").click()
    (look,) = texts(tab.locator(".look:visible"))
    assert look.startswith("Sentence 34 chrF") and "row 33" in look and LINES[33] in look
    assert tab.locator(".look:visible").bounding_box()["y"] < 700
    tab.locator("#translations").get_by_label("Search").fill("Sentence 39")
    tab.locator("#translations li").first.get_by_role("link", name="how to draw").click()
    assert tab.locator(".look:visible").count() == 3


def test_a_cell_and_a_class_list_their_examples(tab, show, monkeypatch):
    monkeypatch.setattr(blocks, "MOST_EXAMPLES", 40)  # of which mistakes get half
    labels, predicted = np.repeat([[0, 1, 1, 2], [1, 0, 1, 1]], [50, 3, 4, 1], axis=1)
    show(classified(labels, predicted))
    cells, mistakes = tab.locator(".matrix tbody td"), tab.locator("#mistakes")
    cells.nth(3).click(position={"x": 3, "y": 3})
    assert texts(mistakes.locator("li bdi")) == ["Record 50", "Record 51", "Record 52"]
    cells.nth(1).get_by_role("link").press("Enter")
    assert "The page holds 16 of the 50" in mistakes.get_by_role("status").inner_text()
    mistakes.get_by_role("button", name="Clear").click()
    assert mistakes.get_by_role("status").inner_text() == "Showing 8 of 20."
    cells.nth(4).click()
    assert texts(tab.locator("#right li bdi")) == [f"Record {n}" for n in (56, 55, 54, 53)]
    tab.locator("#classes").get_by_role("link", name="c", exact=True).click()
    assert texts(mistakes.locator("li bdi")) == ["Record 57"]


def test_a_kind_that_found_no_room_lists_nothing_else(tab, show, monkeypatch):
    monkeypatch.setattr(blocks, "MOST_EXAMPLES", 2)
    show(classified([0, 1, 2], [1, 2, 0]))
    tab.locator(".matrix tbody td").nth(6).click()
    assert not tab.locator("#mistakes li").count()
    assert "holds none" in tab.locator("#mistakes").get_by_role("status").inner_text()


def valued(labels, predicted):
    losses = (labels - predicted) ** 2
    return classes.ValueEvaluation(
        name="",
        scores=scoring.correlations(labels, predicted) | {"loss": float(losses.mean())},
        results=list(map(classes.Classified, labels, predicted, losses, losses)),
        records=[Labelled(["a"], str(label)) for label in labels],
    )


def test_only_a_clear_gain_of_use_is_green(tab, show):
    def verdict(evaluation):
        show(evaluation)
        callouts = tab.locator(".callout").all()
        return {each.get_attribute("class").split()[1]: each.inner_text() for each in callouts}

    values, halves = np.linspace(0, 5, 200), [line.replace("this", "a") for line in LINES]
    assert (
        list(verdict(translated(halves))) == list(verdict(valued(values, 0.9 * values))) == ["good"]
    )
    for useless in translated(["the " * 10] * 40), valued(values, 2.5 + (values - 2.5) / 100):
        found = verdict(useless)
        assert "good" not in found and found["neutral"].startswith("It is barely better")
    assert "may be chance" in verdict(classified([0, 1, 2] * 2, [0, 1, 2, 0, 2, 1]))["neutral"]
    found = verdict(translated(halves).against(LINES))
    assert "good" not in found and "The baseline is better than the model" in found["warning"]


def test_back_reload_and_a_link_agree_with_the_list(tab, show):
    words = [f"{'movie' if n % 3 else 'book'} {n}" for n in range(18)]
    show(classified(np.arange(18) % 2, 1 - np.arange(18) % 2, texts=words))
    section = tab.locator("#mistakes")
    search, kind = section.get_by_label("Search"), section.get_by_label("Show")

    def state():
        return search.input_value(), kind.input_value(), texts(section.locator("li bdi"))

    search.fill("movie")
    kind.select_option("b taken for a")
    chosen = "movie", "b taken for a", [f"Record {n}" for n in (1, 5, 7, 11, 13, 17)]
    link = tab.url
    for come_back in tab.go_back, lambda: tab.goto(link):
        tab.goto("about:blank")
        come_back()
        assert state() == chosen
    tab.get_by_role("link", name="Classes").click()
    tab.reload()
    assert state() == chosen
    tab.locator(".matrix tbody td").nth(1).click()
    assert state()[:2] == ("", "a taken for b")
    tab.go_back()
    assert state() == chosen


def test_an_expected_answer_is_marked_only_where_the_file_puts_it(tab, show):
    filler = "and several processors " * 40
    context = f"Then Sky came of it, {filler}in Spain. After Sky bought Rome, Madrid lost."
    guess = context.index("Rome"), context.index("Rome") + 4
    records = [
        Answered("placed", "?", context, ["Sky"], start=5),
        Answered("unplaced", "?", context, ["Sky"]),
        Answered("stray", "?", context, ["Madrid", "Spain", "Spain"]),
    ]
    results = [ScoredAnswer((0, 0), (0, 0), (0, 0), 0, True, guess)] * 3
    fields = {"percent": np.zeros((3, 2)), "answered": np.ones(3, bool), "results": results}
    scores = {"exact_match": 0.0, "f1": 0.0}
    show(answers.AnswerEvaluation(name="", scores=scores, records=records, **fields))
    placed, unplaced, stray = tab.locator("#mistakes li dd:nth-of-type(2)").all()
    assert placed.locator(".missed").evaluate("e => e.previousSibling.data") == "Then "
    assert not unplaced.locator(".missed").count() and texts(stray.locator(".missed")) == ["Spain"]
    assert len(placed.inner_text()) < len(context) / 2
    assert set(placed.inner_text().replace("…", " ").split()) <= set(context.split())
    placed.get_by_role("button").click()
    assert placed.inner_text() == context


def tagged(sentences, by_entity):
    sides = [[side.split() for side in each] for each in sentences]
    words = ["one", "two", "three"]
    results = [scoring.TagResult.of(*x, by_entity=by_entity)._replace(words=words) for x in sides]
    scores = scoring.tag_scores(results, by_entity=by_entity)
    records = [Tagged(words, wanted) for wanted, _ in sides]
    return tags.TagEvaluation(name="", scores=scores, results=results, records=records)


def test_each_kind_of_tagging_error_is_counted_listed_and_not_green(tab, show):
    sentences = [
        ("B-PER O B-LOC", "O O B-LOC"),
        ("B-PER I-PER O", "B-PER O O"),
        ("O B-LOC I-LOC", "B-PER I-PER O"),
        ("B-PER O O", "B-LOC O O"),
        ("O O O", "O O B-LOC"),
    ]
    show(tagged(sentences * 2, by_entity=True))
    table, mistakes = tab.locator("#entity-types table").last, tab.locator("#mistakes")
    assert texts(table.locator("tbody tr")) == ["All 2 4 2 2", "LOC 0 2 0 2", "PER 2 2 2 0"]
    for column, rows in enumerate([[0, 5], [1, 2, 6, 7], [3, 8], [4, 9]]):
        table.get_by_role("link").nth(column).click()
        assert texts(mistakes.locator("li bdi")) == [f"Record {row}" for row in rows]
    assert len(texts(mistakes.locator(".key mark"))) == 3

    def is_green(mark):
        colour = mistakes.locator(mark).first.evaluate(
            "e => getComputedStyle(e).textDecorationColor"
        )
        red, green, blue = map(int, colour[4:-1].split(","))
        return green > max(red, blue)

    assert is_green(".right") and not is_green(".missed") and not is_green(".wrong")
    mistakes.get_by_label("Search").fill("loc")  # a type is no part of the text
    assert not mistakes.locator("li").count()

    show(tagged([("N V N", "N V V"), ("V V N", "V V N")], by_entity=False))
    for cell, section, rows in (1, "#mistakes", [0]), (3, "#right", [0, 1]):
        tab.locator(".matrix tbody td").nth(cell).click()
        assert texts(tab.locator(f"{section} li bdi")) == [f"Record {row}" for row in rows]


def test_the_prepared_page_has_the_warnings_and_tells_classes_apart(tab, heedful, tmp_path):
    names = [f"{'a long name ' * 6}{end}" for end in ("one", "two")]
    rows = (f"the dog {n}\t{names[n % 10 == 0]}\n" for n in range(40))
    (file := tmp_path / f"{'long' * 30}.tsv").write_text("t\tl\n" + "".join(rows))
    command = "prepare", "task=classification", f"input={file}", "text=t", "label=l"
    lines = heedful.attempt(*command, f"out={tmp_path}/out").err.splitlines()
    tab.goto((tmp_path / "out/report.html").as_uri())
    warnings = [line.replace(":", ".", 1) for line in lines if line.startswith("Warning: ")]
    assert texts(tab.locator(".warning")) == warnings and "imbalanced" in str(warnings)
    one, two = texts(tab.locator("#labels tbody tr"))
    assert one.endswith("one 36 90.00%") and two.endswith("two 4 10.00%") and fits(tab)


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    rows = [("a", "")] * 15 + [("same", "same"), ("a b c d", "x"), ("a b c d", "x"), ("b", "y z")]
    rows += [("a", "x " * 25), ("a " * 40, "x " * 40), ("iPhone هو أفضل هاتف", "")]
    (file := tmp_path_factory.mktemp("pairs") / "a.tsv").write_text(
        "".join(f"{source}\t{target}\n" for source, target in rows), "utf-8"
    )
    out = file.with_name("out")
    prepare(TranslationStage(input=str(file), out=str(out), max_length=30, level="word"))
    return PreparedFolder.open(out)


def test_each_reason_for_dropping_has_its_examples_and_setting(tab, pairs):
    tab.goto((pairs.path / "report.html").as_uri())
    for reason, line, setting in [
        ("copy of source", 16, "drop_copies=false"),
        ("duplicate", 18, "earlier row"),
        ("length ratio", 20, "max_ratio=3"),
        ("too long", 21, "max_length=30"),
    ]:
        assert setting in tab.locator("#rows tr", has_text=reason).inner_text()
        tab.get_by_role("link", name=reason).click()
        (shown,) = texts(tab.locator("#dropped li bdi"))
        assert shown.endswith(f"a.tsv, line {line}: {reason}")
    tab.get_by_role("link", name="blank").click()
    tab.locator("#dropped").get_by_label("Search").fill("iphone")
    assert tab.locator("#dropped dd").first.evaluate("e => getComputedStyle(e).direction") == "rtl"


def test_lengths_are_of_both_sides_and_need_no_mouse(tab, pairs):
    tab.goto((pairs.path / "report.html").as_uri())
    sources, targets = texts(tab.locator("#lengths figure"))
    assert sources.startswith("train, sources: 2 records, 9 tokens")
    assert sources.endswith("3 tokens 1 4 tokens 0 5 tokens 0 6 tokens 1")
    assert targets.startswith("train, targets") and targets.endswith("2 tokens 1 3 tokens 1")


def test_filtered_pairs_are_listed_by_their_score(tab, pairs, tmp_path):
    folder = PreparedFolder.open(shutil.copytree(pairs.path, tmp_path / "copy"))
    row = {"reason": "misaligned", "file": "a", "line": 1, "source": "a", "target": "b"}
    lines = (json.dumps(row | {"score": score}) + "\n" for score in (-7.5, -1.25, -3))
    (folder.path / "dropped.jsonl").write_text("".join(lines))
    edges = np.arange(-8, 2.5, 0.5)
    counts = np.histogram([-7.5, -1.25, -3, 0.5, 0.7, 1.9], edges)[0].tolist()
    figures = {"alignment": {"threshold": -1, "edges": edges.tolist(), "counts": counts}}
    figures |= {"dropped": {"misaligned": 3}}
    (tmp_path / "a.html").write_text(render_prepared(folder, folder.report | figures), "utf-8")
    tab.goto((tmp_path / "a.html").as_uri())
    tab.get_by_role("link", name="misaligned").click()
    assert [float(x.get_attribute("value")) for x in tab.locator("data").all()] == [-1.25, -3, -7.5]
    bars = [bar for bar in texts(tab.locator("#filter tr")) if not bar.endswith(" 0")]
    assert bars == ["under -7 1", "-3 to -2 1", "-2 to -1 1", "0 to 1 2", "from 1 on 1"]


def test_the_curves_say_why_their_bleu_is_another(tab, show):
    evaluation = translated(LINES)
    show(evaluation, history_of(evaluation.scores, [{"step": 9, "valid_bleu": 90.0}]))
    assert texts(tab.locator("#training figcaption")) == ["BLEU, by greedy search"]
    assert "beam search" in tab.locator("#training").inner_text()


@pytest.mark.parametrize(
    "after, tone, lost",
    [(39.0, "neutral", "1.0"), (20.0, "warning", "20.0"), (41.0, "neutral", "nothing")],
)
def test_a_run_says_what_it_forgot(tab, show, after, tone, lost):
    evaluation, before = translated(LINES), {"bleu": 5.0, "mix": {"earlier": {"bleu": 40.0}}}
    show(evaluation, history_of(evaluation.scores, init=before, mix={"earlier": {"bleu": after}}))
    assert (
        f"'earlier' it lost {lost}: BLEU {after}"
        in tab.locator(f".callout.{tone}").first.inner_text()
    )


def test_records_that_were_trained_on_are_listed_and_scored_apart(tab, show):
    show(translated(LINES[:2] + ["x " * 10] * 38), seen=np.arange(40) < 2)
    assert "on unseen 0.0" in texts(tab.locator(".scores div"))[0]
    tab.locator("#translations").get_by_label("Show").select_option("seen in training")
    assert texts(tab.locator("#translations li bdi")) == ["Sentence 1", "Sentence 2"]


def test_calibration_sets_confidence_against_accuracy(tab, show):
    wrong = np.arange(60) % 2 * (np.arange(60) < 30)  # half of the surer ones
    labels = np.arange(60) % 3
    show(classified(labels, (labels + wrong) % 3, confidences=np.repeat([0.9, 0.8], 30)))
    caption = tab.locator("#calibration p").first.inner_text()
    assert (
        "85.0% on average" in caption and "right in 75.0%" in caption and "30.0 points" in caption
    )


def test_long_class_names_stay_apart_and_leave_room_for_numbers(tab, show):
    names = [f"{'a long name ' * 6}{middle}{' and its end' * 3}" for middle in "xyz"]
    show(classified([0, 1, 2, 0, 1, 2] * 2, [1, 2, 0, 0, 1, 2] * 2, names))
    assert len(set(texts(tab.locator(".figures tbody th")))) == 3
    assert len(texts(tab.locator("#mistakes option[value*='taken for']"))) == 3
    last = tab.locator(".matrix td").last.bounding_box()
    assert last["x"] + last["width"] <= 360 and fits(tab)


def test_text_runs_in_the_direction_of_most_of_its_words(tab, show, trained):
    lines = ["iPhone هو أفضل هاتف في العالم!", "سلام is a greeting"]
    words = ["هو", "New", "York", "أفضل", "<", "b", ">", "هاتف", "في"]
    show(translated(lines, lines, **looking(trained, lambda row: words)))
    references = tab.locator("#translations dd:nth-of-type(2)")
    directions = references.evaluate_all("all => all.map(e => getComputedStyle(e).direction)")
    assert directions == ["rtl", "ltr"]
    for side in ".target", ".source":
        spans = tab.locator(".look").first.locator(f"{side} > *").all()
        first, new, york = (span.bounding_box()["x"] for span in spans[:3])
        assert new < york < first
        assert spans[4].evaluate("e => getComputedStyle(e).direction") == "rtl"  # so it is mirrored


def test_search_takes_words_and_numbers_and_marks_them(tab, show):
    words = [f"text {n}" for n in range(1_497)] + ["a dog and a man"]
    show(classified([0] * 1_490 + [1] * 8, [0] * 1_490 + [2] * 8, texts=words))
    marked = """[...CSS.highlights.get("found")].map(
        r => r.startContainer.data.slice(r.startOffset, r.endOffset))"""
    for query, found in ("man DOG", ["dog", "man"]), ("1497", ["1,497"]):
        tab.locator("#mistakes").get_by_label("Search").fill(query)
        assert texts(tab.locator("#mistakes li bdi")) == ["Record 1,497"]
        assert tab.evaluate(marked) == found


def test_no_label_is_left_out_in_silence(tab, show):
    labels, names = np.eye(60, dtype=bool)[:2], [f"l{n}" for n in range(60)]
    probabilities = np.array([np.arange(60) < 28, np.ones(60)], float)
    scores = scoring.multilabel_scores(labels, probabilities > 0, names) | {"threshold": 0.5}
    results = list(map(classes.LabelProbabilities, labels, probabilities, [1.0, 1.0]))
    records = [Labelled(["a"], "")] * 2
    show(classes.MultiLabelEvaluation(name="", scores=scores, results=results, records=records))
    few, many = texts(tab.locator("#mistakes dd:last-of-type"))
    assert "l27" in few and many.endswith("and 10 more")


def test_quotes_an_empty_output_and_links_are_plain_to_see(tab, show):
    name = """it's "so\""""
    show(classified([0, 0, 1], [0, 1, 1], [name, "b", "c"]))
    assert f"always says '{name}'" in tab.locator("#verdict").inner_text()
    assert tab.locator("nav a").first.bounding_box()["height"] >= 44
    show(translated(["", *LINES[1:]]))
    assert texts(tab.locator("#translations li").first.locator("dd"))[-1] == "(empty)"
