import pytest
import sacrebleu

from heedful.pipeline.inference.scoring.references import References
from heedful.pipeline.inference.scoring.translation_scores import Scorer

OUTPUTS = ["the train is late again today", "we need some fresh bread now"]
FIRST = ["the train is delayed today", "we need some fresh bread"]
SECOND = ["again the train is late today", "now we want some fresh bread now"]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    joined = map("\t".join, zip(FIRST, SECOND, strict=True))
    uneven = [f"{FIRST[0]}\t{SECOND[0]}", FIRST[1]]
    contents = {"source": "ab", "ref.0": FIRST, "ref.1": SECOND, "tabs": joined, "uneven": uneven}
    for name, lines in contents.items():
        (tmp_path / name).write_text("".join(f"{line}\n" for line in lines))


@pytest.mark.parametrize("with_sources", [True, False])
@pytest.mark.parametrize(
    "target, second", [("ref.*", SECOND), ("tabs", SECOND), ("uneven", [SECOND[0], None])]
)
def test_several_references_score_as_in_sacrebleu(monkeypatch, target, second, with_sources):
    monkeypatch.setattr("heedful.pipeline.inference.scoring.translation_scores._LINES_AT_ONCE", 1)
    texts = References.from_target(target, "source", None, None)
    if with_sources:
        texts = References.from_files({"source": "source", "target": target}, None)
    scorer, bleu = Scorer(texts.targets), sacrebleu.BLEU()
    assert scorer.scores(OUTPUTS) == {
        "bleu": bleu.corpus_score(OUTPUTS, [FIRST, second]).score,
        "chrf": sacrebleu.corpus_chrf(OUTPUTS, [FIRST, second]).score,
        "signature": str(bleu.get_signature()),
    }
    assert texts.targets == FIRST


def test_tabs_that_the_sources_have_too_are_text():
    texts = References.from_files({"source": "tabs", "target": "tabs"}, None)
    assert texts.targets[0] == f"{FIRST[0]}\t{SECOND[0]}"


def test_files_that_together_are_as_long_as_the_hypotheses_are_parts():
    assert References.from_target("ref.*", "ref.*", None, None).targets == FIRST + SECOND
