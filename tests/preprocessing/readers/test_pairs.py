from xml.sax.saxutils import escape

import pytest
from hypothesis import given
from hypothesis import strategies as st

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.pairs import read_pairs

CLEAN = [("Good day", "Guten Tag"), ("Yes", "Ja")]
TEXT = st.text(st.characters(categories=["L", "N", "P", "S"]) | st.just(" "), max_size=12)


def sides(path, **options):
    return [pair[:2] for pair in read_pairs(input=path, **options)]


def unit(**texts):
    variants = (f'<tuv xml:lang="{code}"><seg>{text}</seg></tuv>' for code, text in texts.items())
    return f"<tu>{''.join(variants)}</tu>\n"


def memory(*units, prolog=""):
    return f'{prolog}<tmx><header srclang="en"/><body>\n{"".join(units)}</body></tmx>'


@pytest.mark.parametrize(
    "name, content",
    [
        ("a.txt", "\ufeffGood day\tGuten Tag\tCC-BY #1\nYes\tJa\tCC-BY #2\n\n"),
        ("a.txt", "Good day,Guten Tag\nYes,Ja\n"),
        ("a.csv", "Good day;Guten Tag;\nYes;Ja;\n"),
        ("a.csv", 'English,German\n"Good\nday",Guten Tag\nYes,Ja\n'),
        ("a.tsv", "id\ten\tde\n1\tGood day\tGuten Tag\n2\tYes\tJa\n"),
        ("a.tsv", "Phrases\ntarget\tsource\nGuten Tag\tGood day\nJa\tYes\n"),
        ("a.jsonl", '["Good day", "Guten Tag"]\n["Yes", "Ja"]\n'),
        ("a.jsonl", '{"a": "Good day", "b": "Guten Tag"}\n{"b": "Ja", "a": "Yes"}\n'),
    ],
)
def test_the_two_sides_are_found_with_no_column_given(write, name, content):
    assert sides(write(name, content)) == CLEAN


def test_one_column_settles_the_other(write):
    path = write("a.jsonl", '{"id": 1, "translation": {"de": "Ja", "en": "Yes"}}')
    assert sides(path, source_column="en") == sides(path, target_column="de") == [("Yes", "Ja")]


@pytest.mark.parametrize(
    "content, message",
    [
        ("7\tYes\tJa\n8\tNo\tNein\n", "0: '7', 1: 'Yes', 2: 'Ja'.*source_column="),
        ("en\tde\tfr\nYes\tJa\tOui\n", "0: 'en', 1: 'de', 2: 'fr'.*source_column="),
        ("Yes\nNo\n", "has one column"),
        ("Yes\tJa\nNo\n", "line 2 has 1 field"),
    ],
)
def test_unclear_sides_show_what_was_found(write, content, message):
    with pytest.raises(InputError, match=message):
        sides(write("a.txt", content))


@given(st.lists(st.tuples(TEXT, TEXT), min_size=1), st.sampled_from(["utf-8", "utf-16"]))
def test_tmx_comes_back_as_written(write, pairs, encoding):
    units = [unit(de=escape(target), en=escape(source)) for source, target in pairs]
    content = memory(*units, prolog=f'<?xml version="1.0" encoding="{encoding}"?>')
    found = read_pairs(input=write("a.tmx", content.encode(encoding)))
    expected = [(a.strip(), b.strip(), line) for line, (a, b) in enumerate(pairs, 2)]
    assert [(pair.source, pair.target, pair.line) for pair in found] == expected


def test_tmx_keeps_highlighted_text_and_drops_formatting_codes(write):
    text = "<bpt>&lt;b></bpt><hi>Good</hi><ept>&lt;/b></ept> day"
    content = memory(unit(en=text, de="Guten Tag"), prolog='<!DOCTYPE tmx SYSTEM "tmx14.dtd">')
    assert sides(write("memory", content)) == CLEAN[:1]


def test_tmx_languages_match_without_their_region_and_may_be_missing(write):
    path = write(
        "a.tmx", memory(unit(**{"EN-US": "Yes", "fr": "Oui", "de-DE": "Ja"}), unit(en="No"))
    )
    assert sides(path, source_column="en", target_column="de") == [("Yes", "Ja"), ("No", "")]
    with pytest.raises(InputError, match=r"target_column=es is not among.*'de-de'"):
        sides(path, source_column="en", target_column="es")


@pytest.mark.parametrize(
    "content, message",
    [
        (memory(prolog='<!DOCTYPE tmx [<!ENTITY a "aa"><!ENTITY b "&a;&a;">]>'), "entity &a;"),
        (memory(unit(en="&nbsp;"), prolog='<!DOCTYPE tmx SYSTEM "x">'), "line 2: the entity &nbsp"),
        (memory(unit(en="a & b")), "line 2: this is not valid XML"),
        (memory(unit(en="a"))[:-10], "line 3: this is not valid XML"),
        (memory(unit(en="<hi>" * 200)), "limit of 100 levels"),
        ("<html></html>", "starts with <html>"),
    ],
)
def test_faulty_tmx_names_the_line_and_the_cause(write, content, message):
    with pytest.raises(InputError, match=message):
        sides(write("a.tmx", content))


def test_a_tmx_unit_past_the_limit_is_refused(write):
    with pytest.raises(InputError, match="a unit is longer than the limit"):
        sides(write("a.tmx", memory(unit(en="a" * 18_000_000))))
