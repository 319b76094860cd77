"""The page's controls, in the machine's own Chromium. It opens local files and has no network."""

import shutil
from base64 import b64decode

import numpy as np
import pytest

BROWSER = next(
    filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
)
MARKUP = "</script><img src=x onerror=\"document.title='ran'\"> {{ 7 * 7 }}"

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
    section.get_by_role("button").press("Enter")
    assert items.count() == 58 and items.nth(8).evaluate("e => e === document.activeElement")
    section.get_by_label("Sort").select_option(label="highest chrF")
    assert first_figures(items)[0] == 100
    search.fill("LINE 41 ")
    assert items.locator("bdi").all_inner_texts() == ["Sentence 42"]
    search.fill("كتاب")
    assert items.locator("dd").first.evaluate("e => getComputedStyle(e).direction") == "rtl"
    search.fill("onerror")
    assert MARKUP in items.inner_text() and not tab.locator("img").count()
    assert tab.evaluate("document.documentElement.scrollWidth") <= 360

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
    assert tab.evaluate("document.documentElement.scrollWidth") <= 360
