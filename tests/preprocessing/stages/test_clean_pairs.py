"""What `prepare` keeps from a translator: misaligned pairs, and leaks. And what it saves for it."""

import json
from random import Random

import numpy as np
import pytest

from heedful.preprocessing.cleaning.alignment import Aligner
from heedful.preprocessing.prepare import prepare
from heedful.preprocessing.stages.pretraining import PretrainingStage
from heedful.preprocessing.stages.translation import TranslationStage


def lexicon(consonants):
    words = [a + b + c for a in consonants for b in "aeiou" for c in consonants]
    return Random(consonants).sample(words, 200)


ONE, OTHER, THIRD = lexicon("bdfgklm"), lexicon("nprstvz"), lexicon("chjqwxy")
WEIGHTS = [1 / rank for rank in range(1, 201)]


def made(count, seed=0, into=OTHER):
    """Synthetic translations: word for word, in another order, and with some words lost."""
    random, rows = Random(seed), []
    for _ in range(count):
        numbers = random.choices(range(200), WEIGHTS, k=random.randint(8, 12))
        kept = random.sample(numbers, len(numbers) - 1)
        sides = [ONE[n] for n in numbers], [into[n] for n in kept]
        rows.append(tuple(" ".join(side).capitalize() + "." for side in sides))
    return rows


def misaligned(rows, every=5):
    others = made(len(rows), seed=9)
    return [(a, b if n % every else others[n][1]) for n, (a, b) in enumerate(rows)]


def decoded(folder, split):
    sides = (split.values(side, range(len(split))) for side in ("source", "target"))
    return list(zip(*(map(folder.vocabulary.decode, side) for side in sides), strict=True))


@pytest.fixture
def table(write):
    return lambda rows, name="a.tsv": write(name, "".join(f"{a}\t{b}\n" for a, b in rows))


@pytest.fixture
def pairs(table, prepared):
    return lambda rows, **options: prepared(TranslationStage, input=table(rows), **options)


@pytest.mark.parametrize("sampled", [10**9, 220_000])
def test_misaligned_pairs_go_with_their_scores_and_a_validation_file_stays_whole(
    pairs, table, dropped, monkeypatch, sampled
):
    monkeypatch.setattr("heedful.preprocessing.stages.filtering._SAMPLE_CHARACTERS", sampled)
    monkeypatch.setattr("heedful.preprocessing.stages.reading.shard_size", lambda _: 60_000)
    valid = table(misaligned(made(20, seed=1), every=1)[::-1], "valid.tsv")
    rows = misaligned(made(3_500))[20:]
    folder = pairs(rows, valid_input=valid, level="word")
    gone = [each for each in dropped(folder) if each["reason"] == "misaligned"]
    wrong = sum(each["line"] % 5 == 1 for each in gone)
    assert wrong > 0.95 * len(rows) / 5 and len(gone) - wrong < 0.005 * len(rows)
    assert all((each["source"], each["target"]) == rows[each["line"] - 1] for each in gone)
    assert len(folder.valid) == 20
    figures = folder.report["alignment"]
    assert max(each["score"] for each in gone) < figures["threshold"]
    assert (sum(figures["counts"]), len(figures["counts"]) + 1) == (3_480, len(figures["edges"]))


def test_workers_change_nothing(pairs, monkeypatch):
    monkeypatch.setattr("heedful.preprocessing.stages.reading.shard_size", lambda _: 60_000)
    rows = misaligned(made(2_200))
    one, two = (pairs(rows, workers=workers, level="word") for workers in (1, 2))
    assert one.report["dropped"]["misaligned"] and one.report == two.report
    for name in "dropped.jsonl", "train/data-00000-of-00001.arrow":
        assert (one.path / name).read_bytes() == (two.path / name).read_bytes()


def test_a_side_in_another_language_goes_unless_a_tag_allows_it(pairs, dropped):
    swapped = [(b, a) for a, b in made(10, seed=1)]
    untranslated = [(a, a.upper()) for a, _ in made(10, seed=2)]
    third = [(a, b) for (a, _), (_, b) in zip(made(40, 3), made(40, 4, THIRD), strict=True)]
    tagged = [(f">>xx<< {b}", a) for a, b in made(200, seed=5)]
    rows = [*swapped, *untranslated, *third, *made(2_500)]
    found = {x["line"]: x["reason"] for x in dropped(pairs(rows, valid_size=0, level="word"))}
    assert {found.get(line) for line in range(1, 21)} == {"wrong_language"}
    assert len(found) >= 56 and max(found) <= 60
    assert "wrong_language" not in pairs(tagged + made(2_500), level="word").report["dropped"]


@pytest.mark.parametrize(
    "rows, options",
    [
        (made(2_500), {}),
        (misaligned(made(1_500)), {}),
        (misaligned(made(2_500), every=1), {}),
        (misaligned(made(2_500)), {"filter": False}),
        ([(f"{n:b}".replace("0", "!").replace("1", "?"), "…") for n in range(2_100)], {}),
    ],
    ids=["clean", "small", "not parallel", "turned off", "no words"],
)
def test_a_corpus_is_left_alone(pairs, rows, options):
    assert not pairs(rows, valid_size=0, level="word", max_ratio=None, **options).report["dropped"]


def test_a_pair_is_no_evidence_for_itself():
    rows = made(300)
    lone = [("qua qui quo", "xa xi xo"), (rows[0][0], "ya yi yo")]
    aligner, verdicts = Aligner.trained([*lone, *rows])
    assert verdicts[0, 0] == 0 and verdicts[1, 0] < 0 < np.median(verdicts[2:, 0])
    assert aligner.verdicts(lone[:1])[0, 0] > 0


def test_a_folder_that_was_stored_unfiltered_stays_up_to_date(table, tmp_path, monkeypatch):
    stage = TranslationStage(input=table(misaligned(made(2_200))), out=str(tmp_path / "out"))
    manifest = tmp_path / "out/manifest.json"
    with monkeypatch.context() as earlier:
        earlier.setattr("heedful.preprocessing.stages.translation.filter_pairs", lambda *_: [])
        prepare(stage)
    stored = json.loads(manifest.read_bytes())
    assert "filter" not in stored["request"] and "up to date" in prepare(stage)
    stage.overwrite = True
    assert "misaligned" in prepare(stage)
    assert json.loads(manifest.read_bytes())["fingerprint"] != stored["fingerprint"]


@pytest.mark.parametrize("setting", ["exclude", "valid_input"])
def test_a_held_text_is_found_in_any_form(pairs, table, setting):
    held, spare, kept = [*made(6, seed=1), ("A dog runs.", "Ein Hund.")], made(7, 2), made(9, 3)
    leaks = [
        (held[0][0].upper(), spare[0][1]),
        (held[1][0].replace(".", " !"), spare[1][1]),
        (spare[2][0], held[2][1]),
        (f">>en<< {held[3][1]}", f"“{held[3][0]}”"),
        (f"{spare[4][0]} {held[4][0]}", spare[4][1]),
        (held[5][0].replace(" ", "", 1), spare[5][1]),
        (">>de<< a dog runs", "Rennt er?"),
    ]
    options = {"valid_size": 0} if setting == "exclude" else {}
    folder = pairs(leaks + kept, **{setting: table(held, "held.tsv")}, **options)
    assert decoded(folder, folder.train) == kept
    assert folder.report["rows_dropped"] == len(leaks)


def test_a_common_phrase_strips_nothing_but_the_held_pair(pairs, table):
    kept = [("Thank you!", f"Danke {n}!") for n in range(5)]
    kept += [(f"Thanks {n}.", "Danke.") for n in range(5)] + [("Thank you for it.", "Dank dir.")]
    valid = table([("Thank you.", "Danke.")], "valid.tsv")
    folder = pairs([*kept, ("thank you", "danke")], valid_input=valid)
    assert decoded(folder, folder.train) == kept


def test_a_split_keeps_mirrored_pairs_and_near_copies_together_and_drops_none(pairs):
    families = [
        [(f">>de<< {a}", b), (f">>en<< {b}", a), (f">>de<< Ah, {a.lower()}", b.upper())]
        for a, b in made(100)
    ]
    folder = pairs([pair for family in families for pair in family], valid_size=30)
    valid = set(decoded(folder, folder.valid))
    assert (len(valid), len(folder.train)) == (30, 270)
    assert {len(valid.intersection(family)) for family in families} == {0, 3}


@pytest.mark.parametrize("setting", ["exclude", "valid_input"])
def test_a_held_document_is_found_in_any_form(prepared, write, prose, dropped, setting):
    one, two, *others = prose(7).split("\n\n")
    text = "\n\n".join([one.upper(), f"{others[0]}\n{two}", *others[1:]])
    files = {"input": write("a.txt", text), setting: write("held.txt", f"{one}\n\n{two}")}
    gone = dropped(prepared(PretrainingStage, **files))
    assert [each["line"] for each in gone] == [1, 10]


def test_a_long_pair_is_split_if_its_sentences_pair_up(pairs, dropped):
    rows = made(13)
    units = [tuple(map(" ".join, zip(*each, strict=True))) for each in (rows[:4], rows[4:6])]
    uneven = f"Bab. {rows[6][0]} {rows[7][0]} {rows[8][0]}", f"{rows[6][1]} Nan. Pap. {rows[7][1]}"
    unequal = " ".join(a for a, _ in rows[9:]), " ".join(b for _, b in rows[10:])
    tagged = f"<2xx> {units[0][0]}", units[0][1]
    folder = pairs([*units, uneven, unequal, tagged], level="word", max_length=30, valid_size=0)
    with_tags = [(f"<2xx> {a}", b) for a, b in rows[:4]]
    assert decoded(folder, folder.train) == [*rows[:4], units[1], *with_tags]
    assert [(x["reason"], x["line"]) for x in dropped(folder)] == [("too_long", 3), ("too_long", 4)]
    assert folder.report["changed"] == {"long_pairs_split_into_sentences": 2}
    assert (folder.report["rows_read"], folder.report["rows_kept"]) == (5, 3)


@pytest.mark.parametrize("level", ["subword", "word"])
def test_no_break_spaces_survive_in_a_vocabulary_that_was_trained_on_them(pairs, level):
    french = "«\xa0Oui\u202f!\xa0» 10\xa0km"
    folder = pairs([("Yes! 10 km", french)], level=level)
    assert decoded(folder, folder.train) == [("Yes! 10 km", french)]
    spaced, plain = folder.vocabulary.encode(["10\xa0km", "10 km"])
    assert set(plain) < set(spaced)
    without = pairs([("Yes! 10 km", "Oui 10 km")], level=level).vocabulary
    assert without.decode(without.encode(["10\xa0km"])[0]) == "10 km"


def test_characters_that_are_spelled_in_bytes_count_as_unknown(pairs, caplog):
    english = pairs([("a dog", "café")])
    folder = pairs([("a dog cafe\u0301", "狗在跑 a")], vocabulary=str(english.path))
    figures = folder.report["vocabularies"]["tokenizer.json"]
    assert figures["unknown_character_share"] == pytest.approx(3 / 13)
    assert "75.0% of the characters of the target side" in caplog.text
