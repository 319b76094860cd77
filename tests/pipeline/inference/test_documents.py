"""Each format, with translators that need no model, against its own or another library."""

import datetime
import io
import json
import re
import shutil
import subprocess

import lxml.html
import openpyxl
import pandas
import polib
import pysubs2
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lxml import etree
from markdown_it import MarkdownIt

from heedful.pipeline.inference.documents.formats import format_of, translated
from heedful.pipeline.inference.texts.protected import MARKER, find_spans
from heedful.preprocessing.errors import InputError

quick = settings(max_examples=60, deadline=None, derandomize=True, database=None)


def in_prose(change):
    return lambda text: re.sub(
        f"{MARKER.pattern}|[^\ufdd0]+", lambda each: each[0] if each[1] else change(each[0]), text
    )


shouted = in_prose(str.upper)
unruly = in_prose(lambda text: text.replace("dog", '1. *a* <b> & "c" | `d` [e](f)'))


@pytest.fixture(scope="module")
def translate(tmp_path_factory):
    folder = tmp_path_factory.mktemp("documents")

    def run(name, content, translator=shouted, **about):
        (path := folder / name).write_bytes(
            content.encode() if isinstance(content, str) else content
        )
        about |= {"path": path, "format": format_of(path, None, None)}
        return translated(lambda lines: [translator(text) for text, _ in lines], name, **about)

    return run


def texts(*parts):
    return st.lists(st.sampled_from([*parts, "dog", " ", "a cat", "é"]), max_size=20).map("".join)


MARKDOWN = texts(
    *[
        "\n",
        "\n\n",
        "\r\n",
        "  \n",
        "# ",
        "- ",
        "1. ",
        "> ",
        "\t",
        "```",
        "`",
        "*",
        "**",
        "_",
        "\\*",
    ],
    *["[", "![", "](/u 't')", "]", "\n\n[dog]: /u\n\n", "&lt;", "<i>", "</i>", "<http://a.b>"],
    *["\n\n| dog | b\\|c |\n|-|-|\n|", "|", "\n===\n"],
)
HTML = texts(
    *["<p>", "</p>", "<b>", "</b>", "<br/>", "\n", "&amp;", "&eacute;", "<!-- dog -->", "<li>"],
    *["<img alt='a dog' src=dog>", "<code>dog</code>", "<script>dog<b</script>", "< ", "</>"],
)


def elements(html):
    return sorted(re.findall(r'</?\w+|(?:href|src)="[^"]*"|<code.*?</code>', html, re.DOTALL))


@quick
@given(MARKDOWN)
def test_markdown_keeps_its_bytes_or_with_any_translation_its_elements(translate, text):
    assert translate("a.md", text, str) == text
    render = MarkdownIt().enable("table").render
    assert elements(render(translate("a.md", text, unruly))) == elements(render(text))


def test_markdown_has_its_prose_translated(translate):
    page = """---
title: a dog
---
# A dog {#dog}

> - [ ] a **wrapped
>   line**,\\
>   and `code`[^n]

See [dog], ![a dog](dog.png "dog"), <kbd>key</kbd>, <http://a.org> and $x + y$.

| a dog | b \\| c |
| --- | --- |

<div title="a dog">
a dog
</div>

```
a dog
```

[dog]: /dog
[^n]: n
"""
    changes = {"A dog {": "A DOG {", "a **wrapped\n>   line": "A **WRAPPED LINE", "and": "AND"}
    changes |= {
        "See [dog], ![a dog]": "SEE [DOG][dog], ![A DOG]",
        "a dog | b \\| c": "A DOG | B \\| C",
    }
    changes |= {'"a dog">\na dog': '"A DOG">\nA DOG', "]: n": "]: N"}
    expected = re.sub("|".join(map(re.escape, changes)), lambda each: changes[each[0]], page)
    assert translate("a.md", page) == expected


@pytest.mark.parametrize(
    ("name", "source"),
    [
        ("a.md", "---\n---\n\ndog\n\n---\n"),
        ("a.md", "dog <code> x\n\ndog\n: dog\n"),
        ("a.html", "<p>{% if a > b %}dog{{ a && b }} &lt;"),
    ],
)
def test_what_is_no_prose_hides_none_and_keeps_its_bytes(translate, name, source):
    assert translate(name, source) == source.replace("dog", "DOG")


def test_another_encoding_is_declared_as_utf_8(translate):
    page = '<?xml version="1.0" encoding="{}"?><p>{}'
    source = page.format("latin1", "é").encode("latin1")
    assert translate("a.xhtml", source, encoding="latin1") == page.format("utf-8", "É")
    written = translate("a.csv", "é".encode("utf-16"), encoding="utf-16", column="0")
    assert written == "\ufeffé,É"
    assert translate("a.csv", "é".encode("cp1252"), encoding="cp1252", column="0") == written


def test_php_in_a_page_stays_code(translate):
    page = "<p>{}</p><?php echo $dog->name; ?><p>{}</p><?= $a > $b"
    assert translate("a.html", page.format("a", "b")) == page.format("A", "B")


def test_emphasis_that_marks_cannot_spell_gets_tags(translate):
    glued = in_prose(lambda text: text.replace(" ", ""))
    assert translate("a.md", "a _red_ dog", glued) == "a<em>red</em>dog"


@quick
@given(HTML)
def test_html_keeps_its_bytes_or_with_any_translation_its_tree(translate, text):
    def tree(html):
        page = lxml.html.document_fromstring(f"<body><div>{html}</div>")
        return [
            (str(e.tag), e.get("src"), e.tag in ("code", "script") and e.text) for e in page.iter()
        ]

    assert translate("a.html", text, str) == text
    assert tree(translate("a.html", text, unruly)) == tree(text)


def test_html_has_its_prose_translated_and_its_language_set(translate):
    page = """<!doctype html><html{}><meta charset={}><title>{dog}</title><style>a dog</style>
<p translate="no">a <b title="a dog">dog</b><p>{dog} <span class="x notranslate">a dog</span>
<a href="?a&copy=1"
  title={title}>{dog}</a><input placeholder={title}><pre>a dog</pre>"""
    source = page.format("", "latin1", dog="a dog", title="'a dog'")
    expected = page.format(' lang="de"', "utf-8", dog="A DOG", title='"A DOG"')
    assert translate("a.html", source, language="de") == expected.replace("</span>\n", "</span> ")
    assert translate("a.html", "<html lang=en>", language="de") == "<html lang=de>"


@quick
@given(st.lists(st.tuples(texts("\n", '"', "\\", "%s"), texts("\n")), max_size=4))
def test_a_catalogue_keeps_what_is_finished_and_gets_the_rest(translate, messages):
    source = polib.POFile()
    for number, (msgid, msgstr) in enumerate(messages):
        source.append(
            polib.POEntry(msgctxt=f"{number}", msgid=f"a{msgid}", msgstr=msgstr, comment="c")
        )
    for old, new in zip(source, polib.pofile(translate("a.po", str(source), str)), strict=True):
        assert (new.msgid, new.comment, new.msgstr) == (old.msgid, "c", old.msgstr or old.msgid)
        assert new.fuzzy == (not old.msgstr)


def test_a_catalogue_keeps_rare_escapes_and_breaks(translate):
    entry = 'msgid "\\033[1m \\\\a\\a"\nmsgstr "a\u2028b"\n'
    assert translate("a.po", entry).endswith(entry)
    written = translate("a.po", 'msgid "\\033[1mdog\\a"\nmsgstr ""\n')
    assert written.endswith('msgstr "\\033[1mDOG\\a"\n')


@pytest.mark.parametrize(("language", "forms"), [("de", "01"), ("ar", "101111"), ("ja", "1")])
def test_a_template_gets_the_plurals_of_its_language(translate, language, forms, tmp_path):
    header = r'"Content-Type: text/plain; charset=CHARSET\nPlural-Forms: nplurals=INTEGER;\n"'
    message = 'msgid "dog\\n"\nmsgid_plural "dogs\\n"\nmsgstr[0] ""\nmsgstr[1] ""\n'
    written = translate("a.pot", f'msgid ""\nmsgstr {header}\n\n{message}', language=language)
    (entry,) = polib.pofile(written)
    assert [*entry.msgstr_plural.values()] == [["DOG\n", "DOGS\n"][int(each)] for each in forms]
    if shutil.which("msgfmt"):
        command = ["msgfmt", "--check", "--use-fuzzy", "-o", tmp_path / "a.mo", "-"]
        subprocess.run(command, input=written.encode(), check=True, capture_output=True)


INLINE = st.recursive(
    texts("&amp;", "<x id='1'/>", "<ph id='2'>dog</ph>", "<bpt id='3'>&lt;b></bpt>", "<!--c-->"),
    lambda inner: st.builds("{}<g id='4'>{}</g>{}".format, inner, inner, inner),
    max_leaves=5,
)
XLIFF_1 = "<xliff version='1.2' xmlns='urn:x'><file><body>{}</body></file></xliff>"


@quick
@given(INLINE)
def test_a_target_has_the_inline_elements_of_its_source(translate, text):
    def tree(side, with_text):
        rows = ((e.tag, dict(e.attrib), e.text, e.tail) for e in side.iterdescendants())
        return [row if with_text else row[:2] for row in rows], with_text and side.text

    unit = XLIFF_1.format(f"<trans-unit><source>{text}</source><note>n</note></trans-unit>")
    for translator in str, unruly:
        source, target, _ = etree.fromstring(translate("a.xlf", unit, translator).encode())[0][0][0]
        assert tree(target, translator is str) == tree(source, translator is str)
        assert target.get("state") == "needs-review-translation"


def test_only_unfinished_targets_are_filled(translate):
    targets = ["<target/>", "<target state='new'>dog</target>", "<target state='new'>Hund</target>"]
    targets += "<target>dog</target>", "<target><g><mrk/></g></target>"
    units = [f"<trans-unit><source>dog</source>{each}</trans-unit>" for each in targets]
    written = translate(
        "a.xlf", XLIFF_1.format(f"{''.join(units)}<group translate='no'>{units[0]}</group>")
    )
    found = [each.text for each in etree.fromstring(written.encode()).iter("{*}target")]
    assert found == ["DOG", "DOG", "Hund", "dog", "DOG", None]


@pytest.mark.parametrize(("space", "gap"), [("default", " "), ("preserve", "\n  ")])
def test_a_translator_gets_a_source_unwrapped_and_its_elements_whole(translate, space, gap):
    def checked(text):
        assert [span.text for span in find_spans(text)] == [MARKER.search(text)[0]]
        return text

    source = '<source>a\n  dog <x equiv-text="{n, plural, other { # }}"/></source>'
    unit = XLIFF_1.format(f"<trans-unit xml:space='{space}'>{source}</trans-unit>")
    assert f'suggestion">a{gap}dog <x' in translate("a.xlf", unit, checked)


def test_xliff_2_gets_its_state_and_language(translate):
    source = '<source>a <pc id="1">dog</pc><mrk translate="no">Rex</mrk></source>'
    file = f'<xliff version="2.0"><file><unit><segment>{source}</segment></unit></file></xliff>'
    written = translate("a.xliff", file, language="de")
    assert f'{source}<target>A <pc id="1">DOG</pc><mrk translate="no">Rex</mrk></target>' in written
    assert 'trgLang="de"' in written and '<segment state="initial"' in written


def cues(*lines, start=0):
    times = "00:00:{0:02},000 --> 00:00:{0:02},900"
    return "".join(
        f"{7 + n}\n{times.format(start + n)}\n{text}\n\n" for n, text in enumerate(lines)
    )


@quick
@given(
    st.lists(texts(".", "\nx", "<i>dog</i>", "- ").map("x{}".format), max_size=5), st.integers(1, 9)
)
def test_subtitles_keep_their_bytes_or_with_any_length_their_cues(translate, lines, count):
    source = cues(*lines)
    assert translate("a.srt", source, str) == source
    written = translate("a.srt", source, in_prose(lambda text: "wau " * count))
    old, new = (pysubs2.SSAFile.from_string(each, "srt") for each in (source, written))
    assert [(cue.start, cue.end) for cue in new] == [(cue.start, cue.end) for cue in old]
    assert all("wau" in cue.text and "\\N\\N" not in cue.text for cue in new)
    assert all(cue.text.count("{\\i1}") == cue.text.count("{\\i0}") for cue in new)


def test_a_sentence_is_one_segment_and_is_spread_again(translate):
    known = {
        "A man is riding a bike.": "Ein Mann fährt heute mit dem Rad.",
        "Who": "Wer",
        "I": "Ich",
    }
    source = cues("<i>A man is\nriding</i>", "{\\an8}a bike.", "- Who\n- I")
    expected = cues("<i>Ein Mann fährt\nheute</i>", "{\\an8}mit dem Rad.", "- Wer\n- Ich")
    for end in "\n", "\r\n", "\r":
        assert translate("a.srt", source.replace("\n", end), known.get) == expected.replace(
            "\n", end
        )


def test_webvtt_keeps_its_notes_ids_and_settings(translate):
    file = "WEBVTT\n\nNOTE a\nb\n\nc\n00:01.000 --> 00:02.000 line:0\n<v R>{} &amp; <c.x>{}</c>.\n"
    assert translate("a.vtt", file.format("dog", "cat")) == file.format("DOG", "CAT")


@quick
@given(st.lists(texts('"', ",", ";", "\n").map("x{}x".format), min_size=1), st.sampled_from(",;"))
def test_csv_gains_a_column(translate, cells, separator):
    table = pandas.DataFrame({"en": cells, "phone": "+49 007"})
    source = table.to_csv(sep=separator, index=False, lineterminator="\r\n")
    written = io.StringIO(translate("a.csv", source, str, column="en"))
    assert pandas.read_csv(written, sep=separator).equals(table.assign(translation=cells))


@pytest.mark.parametrize(
    ("name", "column", "source", "expected"),
    [
        (
            "a.csv",
            "en",
            "\ufeffTitle\nid;en\n\n1;=a\n",
            "\ufeffTitle\nid;en;translation\n\n1;=a;'=A\n",
        ),
        ("a.csv", "en", "sep=|\nen\na,b\n", 'sep=|\nen|translation\na,b|"A,B"\n'),
        ("a.csv", "en", "id,en\n1,a,\n2,b", "id,en,,translation\n1,a,,A\n2,b,,B"),
        ("a.csv", "en", "id,en\n\n", "id,en,translation\n\n"),
        ("a.tsv", "1", '007\ta "dog"\n8\t', '007\ta "dog"\tA "DOG"\n8\t\t'),
        ("a.tsv", "en", "en\ttranslation\na\tb\n", "en\ttranslation\ttranslation_2\na\tb\tA\n"),
        (
            "a.jsonl",
            "x.en",
            '{"n":1.10,"x":{"en":"é"}}\n\n',
            '{"n":1.10,"x":{"en":"é"}, "translation": "É"}\n\n',
        ),
    ],
)
def test_other_cells_keep_their_bytes(translate, name, column, source, expected):
    assert translate(name, source, column=column) == expected


def test_a_late_records_own_translation_stays(translate):
    lines = '{"en": "a"}\n' * 60 + '{"en": "a", "translation": "b"}'
    assert translate("a.jsonl", lines, column="en").endswith('"b", "translation_2": "A"}')


def test_the_new_column_lies_beside_merged_cells(translate):
    sheet = (book := openpyxl.Workbook()).active
    sheet["A1"], sheet["A2"] = "en", "dog"
    sheet.merge_cells("A2:B2")
    book.save(file := io.BytesIO())
    written = openpyxl.load_workbook(io.BytesIO(translate("a.xlsx", file.getvalue(), column="en")))
    assert [cell.value for cell in written.active["C"]] == ["translation", "DOG"]


@settings(quick, max_examples=5)
@given(st.lists(texts("=", '"').map("x{}".format), min_size=1, max_size=3))
def test_other_cells_keep_their_types_and_sheets(translate, cells):
    table = pandas.DataFrame({"en": cells, "day": datetime.datetime(2020, 1, 2), "n": 1.5})
    expected = table.assign(translation=[f"={cell}" for cell in cells])
    written = translate("a.parquet", table.to_parquet(), "={}".format, column="en")
    assert pandas.read_parquet(io.BytesIO(written)).equals(expected)
    with pandas.ExcelWriter(book := io.BytesIO()) as writer:
        pandas.DataFrame({"note": ["=1+1"]}).to_excel(writer, sheet_name="About")
        table.to_excel(writer, sheet_name="Texts", index=False)
    written = io.BytesIO(translate("a.xlsx", book.getvalue(), "={}".format, column="en"))
    assert pandas.read_excel(written, "Texts").to_dict() == expected.to_dict()
    assert openpyxl.load_workbook(written)["About"]["B2"].value == "=1+1"
    lines = translate(
        "a.jsonl", table[["en"]].to_json(orient="records", lines=True), str, column="en"
    )
    assert [json.loads(line)["translation"] for line in lines.splitlines()] == cells


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.html", "<p>a\n<p>b\n<!-- c"),
        ("a.po", 'msgid "a"\nmsgstr ""\nnonsense\n'),
        ("a.po", '# a\r\n\r\nmsgid "dog\r\nmsgstr ""\r\n'),
        ("a.jsonl", '\n\n[{"en": "a"}]'),
        ("a.srt", "\n\n1\n00:00:01,000 -> 00:00:02,000\nA dog."),
        ("a.vtt", "WEBVTT\n\n00:01.000 --> soon\nA dog."),
        ("a.csv", 'id,en\n1,a\n2,"b\n'),
        ("a.jsonl", '{"en": "a"}\n\n{"en": \n'),
        ("a.xlf", "<xliff>\n<file>\n</xliff>"),
    ],
)
def test_a_malformed_file_gets_a_message_with_its_line(translate, name, content):
    with pytest.raises(InputError, match="line 3"):
        translate(name, content, column="en")


def test_no_external_entity_is_read(translate, tmp_path):
    (tmp_path / "other").write_text("private")
    doctype = f'<!DOCTYPE xliff [<!ENTITY e SYSTEM "{(tmp_path / "other").as_uri()}">]>\n'
    with pytest.raises(InputError, match=r"line 2: &e; is not"):
        translate(
            "a.xlf", doctype + XLIFF_1.format("<trans-unit><source>&e;</source></trans-unit>")
        )
