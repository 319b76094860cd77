from pathlib import Path
from xml.sax.saxutils import escape

import pytest
from hypothesis import given
from hypothesis import strategies as st

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.account import Account, FileLayout
from heedful.preprocessing.readers.pairs import read_pairs
from heedful.preprocessing.readers.segments import read_segments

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
        ("a.csv", "No,English,Yoruba\n1,Good day,Guten Tag\n2,Yes,Ja\n"),
        ("a.csv", "English,Yoruba\nGood day,Guten Tag\nYes,Ja\n"),
        ("a.csv", ",en,yo\n0,Good day,Guten Tag\n1,Yes,Ja\n"),
        ("a.csv", "url,English,Yoruba\nhttp://a/b,Good day,Guten Tag\nhttp://a/c,Yes,Ja\n"),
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
        ("1\tYes\n2\tNo\n", "0: '1', 1: 'Yes'.*source_column="),
        ("No\tEnglish\n1\tYes\n2\tNo\n", "0: 'No', 1: 'English'.*source_column="),
        ("http://a/b\tYes\nhttp://a/c\tNo\n", "0: 'http://a/b'.*source_column="),
        ("http://a/b\tYes\tJa\nhttp://a/c\tNo\tNein\n", "0: 'http://a/b'.*source_column="),
        ("id\ten\n7\tYes\n2\tNo\n", "0: 'id', 1: 'en'.*source_column="),
        ("source\ttext\ttarget\n" + "web\tOh yes\tO ja\n" * 10, "1: 'text'.*source_column="),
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


def test_records_with_no_keys_get_a_message(write):
    with pytest.raises(InputError, match=r"a\.json.*source_column="):
        sides(write("a.json", "[{},{}]"))


@pytest.mark.parametrize(
    "name, content",
    [
        ("b.csv", "de,en\nJa,Yes\n"),
        ("b.csv", "id,German,English\n1,Ja,Yes\n"),
        ("b.jsonl", '{"translation": {"de": "Ja", "en": "Yes"}}'),
        ("b.tmx", memory(unit(de="Ja", en="Yes")).replace('srclang="en"', 'srclang="de"')),
        ("b.tmx", memory(unit(fr="Oui", de="Ja", en="Yes"))),
    ],
    ids=range(5),
)
def test_the_first_file_fixes_the_direction(write, tmp_path, caplog, name, content):
    write("a.csv", "en,de\nGood day,Guten Tag\n")
    write(name, content)
    assert sides(str(tmp_path)) == CLEAN
    assert not caplog.text


def test_a_file_in_other_languages_gets_a_warning(write, tmp_path, caplog):
    write("a.csv", "en,de\nYes,Ja\n")
    write("b.csv", "en,fr\nYes,Oui\n")
    sides(str(tmp_path))
    assert "b.csv is read as en to fr" in caplog.text


@pytest.mark.parametrize(
    "source, target, parts",
    [
        ("*.en", "*.fr", ["news", "news.extra"]),
        ("en/*.txt", "de/*.txt", ["a", "b", "a-b"]),
        ("train.en.*", "train.de.*", ["1", "2", "10"]),
        ("*/source.txt", "*/target.txt", ["en", "x"]),
        ("*.en", "*.de", ["europarl.de-en", "news.en-de", "wiki"]),
        ("*.en", "*.de", ["a.b", "b.a", "a.b.extra", "b"]),
        ("*EN.txt", "*DE.txt", ["news", "web"]),
        ("*/en/*", "*/de/*", ["news", "web"]),
    ],
)
def test_files_are_paired_by_name(write, monkeypatch, tmp_path, caplog, source, target, parts):
    monkeypatch.chdir(tmp_path)
    for part in parts:
        write(source.replace("*", part), part)
        write(target.replace("*", part), part)
    found = [pair[:2] for pair in read_pairs(source=source, target=target)]
    assert sorted(found) == sorted(zip(parts, parts, strict=True))
    assert not caplog.text


@given(st.sets(st.text("ade.n-01", min_size=1, max_size=5).map("x{}".format), min_size=1))
def test_any_names_that_differ_only_in_the_language_pair_up(tmp_path_factory, parts):
    folder = tmp_path_factory.mktemp("sides")
    for part in parts:
        for language in "en", "de":
            (folder / f"{part}.{language}").write_text(part)
    found = read_pairs(source=f"{folder}/*.en", target=f"{folder}/*.de")
    assert {pair[:2] for pair in found} == {(part, part) for part in parts}


@pytest.mark.parametrize(
    "names",
    [
        "t.de-en.de t.de-en.en t.en-de.en t.en-de.de",
        "t.de-en.de.tok t.de-en.en.tok t.en-de.en.tok t.en-de.de.tok",
        "ep.de-en.de ep.de-en.en ep.fr-en.fr ep.fr-en.en",
        "a.en a.de b.txt b.txt",
        "test2013.en test2013.de test2014-deen-src.en test2014-deen-ref.de",
        "01_Genesis.txt 01_1.Mose.txt 02_Exodus.txt 02_2.Mose.txt",
    ],
)
def test_folders_pair_up_whatever_their_languages(write, tmp_path, names):
    for at, name in enumerate(names.split()):
        write(f"{('one', 'other')[at % 2]}/{name}", f"pair {at // 2}")
    found = read_pairs(source=f"{tmp_path}/one", target=f"{tmp_path}/other")
    assert sorted(pair[:2] for pair in found) == [("pair 0", "pair 0"), ("pair 1", "pair 1")]


def test_files_with_no_partner_are_named(write, tmp_path):
    for name in "news.en", "books.en", "news.de", "web.de":
        write(name, "a\nb\n")
    with pytest.raises(InputError, match=r"by name: see \S*books\.en, \S*web\.de\. "):
        list(read_pairs(source=f"{tmp_path}/*.en", target=f"{tmp_path}/*.de"))


@pytest.mark.parametrize(
    "text, expected",
    [
        ('Good<ph type="lb"/>day', "Good day"),
        ("Good <ph>&lt;br/></ph>day", "Good day"),
        ("Good<ph>\\n</ph>day", "Good day"),
        ("Good <ph>{name}</ph>, <ph>%s</ph>", "Good {name}, %s"),
        ('Go<ph>&lt;img src="a"/></ph>od', "Good"),
        ("Good&#x1F;day\x0b&amp;amp;", "Good day &amp;"),
    ],
)
def test_tmx_keeps_variables_and_reads_breaks_as_spaces(write, text, expected):
    assert sides(write("a.tmx", memory(unit(en=text, de="Ja")))) == [(expected, "Ja")]


def test_a_tmx_unit_may_name_the_source_and_repeat_a_language(write):
    first = unit(de="Guten Tag", en="Good day").replace("<tu>", '<tu srclang="en">')
    second = unit(de="Ja", fr="Jawohl", en="Yes").replace('"fr"', '"de"')
    content = memory(first, second).replace('<header srclang="en"', '<header srclang="*all*"')
    assert sides(write("a.tmx", content)) == CLEAN


def test_late_tmx_units_may_be_for_another_region(write):
    units = [unit(**{"en-US": "Yes", "de-DE-1996": "Ja"})] * 60
    path = write("a.tmx", memory(*units, unit(**{"en-GB": "Good day", "de": "Guten Tag"})))
    for columns in {}, {"source_column": "en", "target_column": "de"}:
        assert sides(path, **columns)[:-3:-1] == CLEAN


MARKUP = {
    "wmt": ('<srcset setid="a">\n<DOC docid="b">\n<p>\n', '<seg id="1">{}</seg>\n', "</srcset>\n"),
    "iwslt": (
        '<?xml version="1.0"?>\n<mteval>\n<refset>\n<doc docid="1">\n<title>A talk</title>\n',
        '<seg id="1"> {}\n</seg>',
        "</doc></refset></mteval>",
    ),
    "talks": ("<url>http://a/b</url>\n<title>A talk</title>\n", "{}\n", "<reviewer></reviewer>\n"),
}


@pytest.mark.parametrize("layout", MARKUP)
@given(texts=st.lists(TEXT | st.just("&lt;seg> &amp;"), min_size=1, max_size=4))
def test_segments_come_back_without_their_markup(write, layout, texts):
    start, segment, end = MARKUP[layout]
    path = write("a", start + "".join(segment.format(escape(text)) for text in texts) + end)
    found = [pair.source for pair in read_pairs(source=path, target=path)]
    assert found == [" ".join(text.split()) for text in texts]


def test_format_text_keeps_markup(write):
    path = Path(write("a", "<seg>AT&T &amp; co</seg>\n"))
    assert list(read_segments(path)[1]) == [(1, "AT&T & co")]
    assert list(read_segments(path, "text")[1]) == [(1, "<seg>AT&T &amp; co</seg>")]


@pytest.mark.parametrize(
    "content, message",
    [
        ("<srcset>\n<seg>a\n<seg>b</seg>\n", "line 2: <seg> and </seg> do not pair up"),
        ('<?xml version="1.0"?>\n<xliff version="1.2">', "format=xliff.*XLIFF as input="),
        ('# A catalogue\nmsgid "Yes"\nmsgstr "Ja"\n', "gettext.*format=po.*input="),
        ('<?xml version="1.0"?>\n<book>', "is XML.*format=text"),
    ],
)
def test_markup_that_is_not_read_is_named(write, content, message):
    path = write("a", content)
    with pytest.raises(InputError, match=message):
        list(read_pairs(source=path, target=path))


def test_numbers_are_a_source_where_the_header_says_so(write):
    assert sides(write("a.tsv", "source\ttarget\n1\tone\n2\ttwo\n")) == [("1", "one"), ("2", "two")]


@pytest.mark.parametrize("first, later", [("sr-Latn", "sr-Cyrl"), ("zh-CN", "zh-TW")])
def test_a_later_script_does_not_join_the_column(write, caplog, first, later):
    unit = '<tu><tuv xml:lang="en"><seg>a</seg></tuv><tuv xml:lang="{0}"><seg>{0}</seg></tuv></tu>'
    units = "".join(map(unit.format, [first] * 60 + [later]))
    path = write("a.tmx", f'<tmx><header srclang="en"/><body>{units}</body></tmx>')
    assert {pair.target for pair in read_pairs(input=path)} == {first, ""}
    assert f"target_column={later.lower()}" in caplog.text
    alone = read_pairs(input=path, source_column="en", target_column=later)
    assert {pair.target for pair in alone} == {later, ""}


@pytest.mark.parametrize(
    "header, languages",
    [
        ("eng\tfin", ["fi", "en"]),
        ("sentence_eng_Latn\tsentence_fin_Latn", ["fi", "en"]),
        ("eng\tceb", ["ceb", "en"]),
        ("en\tzho", ["zh", "und"]),
    ],
)
def test_codes_of_three_letters_and_one_known_side_fix_the_direction(write, header, languages):
    account = Account()
    account.add_layout(FileLayout(file="a model", format="text", languages=languages))
    pairs = read_pairs(input=write("a.tsv", f"{header}\nleft one\tright one\n"), account=account)
    assert [pair[:2] for pair in pairs] == [("right one", "left one")]


def test_addresses_of_any_form_are_no_sentences(write):
    hosts = ["https://a.example", "a.example", "www.a.example", "en.a.example"] * 3
    rows = (f"{host}/en/\u2013{n}\t{host}/de\tA dog\tEin Hund\n" for n, host in enumerate(hosts))
    with pytest.raises(InputError, match="source_column= and target_column="):
        list(read_pairs(input=write("a.tsv", "".join(rows) + "odd one\tout\ta\tb\n")))
