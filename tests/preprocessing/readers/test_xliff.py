from xml.sax.saxutils import escape

import pytest
from hypothesis import given
from hypothesis import strategies as st

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.pairs import read_pairs
from heedful.preprocessing.stages.translation import TranslationStage

TEXT = st.text("ab é你🦉<>&\"'", min_size=1).map(str.strip)


def version_1(*units, languages='source-language="en-US" target-language="de"', header=""):
    body = "".join(f'\n<trans-unit id="u">{unit}</trans-unit>' for unit in units)
    return (
        f'<xliff version="1.2" xmlns="urn:oasis:names:tc:xliff:document:1.2"><file {languages}>'
        f"{header}<body><group>{body}</group></body></file></xliff>"
    )


def version_2(*units):
    body = "".join(f'\n<unit id="u">{unit}</unit>' for unit in units)
    return f'<xliff version="2.1" srcLang="en" trgLang="de"><file id="f">{body}</file></xliff>'


def both(source, target):
    return f"<source>{source}</source><target>{target}</target>"


def sides(path, **columns):
    return [(pair.source, pair.target) for pair in read_pairs(input=path, **columns)]


@given(
    st.lists(st.tuples(TEXT, TEXT), min_size=1),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from(["a.xlf", "a.sdlxliff", "a.xml"]),
)
def test_both_versions_come_back_as_written(write, pairs, encoding, name):
    units = [both(escape(source), escape(target)) for source, target in pairs]
    for content in version_1(*units), version_2(*(f"<segment>{u}</segment>" for u in units)):
        found = read_pairs(input=write(name, content.encode(encoding)))
        expected = [(*pair, line) for line, pair in enumerate(pairs, 2)]
        assert [(pair.source, pair.target, pair.line) for pair in found] == expected


def test_version_1_gives_the_segments_alone(write):
    def marks(*texts):
        return " ".join(f'<mrk mtype="seg" mid="{id_}">{text}</mrk>' for id_, text in texts)

    content = version_1(
        both(
            '<g id="1">Hi</g> <x equiv-text="{{ name }}"/><x ctype="lb"/>there<x id="2"/>',
            "<bpt>&lt;b></bpt>Hallo<ept>&lt;/b></ept> <ph>%s</ph><ph>&lt;br/></ph>du",
        )
        + f"<note>Not this</note><alt-trans>{both('Nor', 'this')}</alt-trans>",
        f"<source>A. B. C.</source><seg-source>{marks((1, 'A.'), (2, 'B.'), (3, 'C.'))}"
        f"</seg-source><target>{marks((3, 'Z.'), (1, 'X.'))}</target>",
        '<source>New</source><target state="needs-translation">TODO</target>',
        f"<source>Open</source><alt-trans>{both('Open', 'Guess')}</alt-trans>",
        both("Tea", '<mrk mtype="x-sdl-deleted">Kaffee</mrk><mrk mtype="x-sdl-added">Tee</mrk>'),
    )
    assert sides(write("memory", content)) == [
        ("Hi {{ name }} there{2}", "Hallo %s du"),
        *[("A.", "X."), ("B.", ""), ("C.", "Z."), ("Open", ""), ("Tea", "Tee")],
    ]


def test_version_2_gives_the_segments_alone(write):
    source = '<pc id="1">Hi</pc> <ph dataRef="d1"/><ph subType="xlf:lb"/><sc dataRef="d2"/>there'
    content = version_2(
        '<m:matches xmlns:m="m"><m:match><originalData><data id="d1">no</data></originalData>'
        f"{both('Not', 'this')}</m:match></m:matches>"
        '<originalData><data id="d1">{name}</data><data id="d2">[b]</data></originalData>'
        f"<segment>{both(source, 'Hallo')}</segment><ignorable>{both('-', '-')}</ignorable>"
        '<segment><source>A<cp hex="0001"/>b<ph/></source></segment>'
    )
    assert sides(write("a.xlf", content)) == [("Hi {name} there", "Hallo"), ("A b", "")]


def test_languages_are_columns_and_a_folder_has_one_direction(write, tmp_path):
    path = write("both/a.xlf", version_1(both("Yes", "Ja")))
    assert sides(path, source_column="de", target_column="en") == [("Ja", "Yes")]
    back = 'source-language="de-CH" target-language="en"'
    write("both/b.xlf", version_1(both("Nein", "No"), languages=back))
    assert sides(str(tmp_path / "both")) == [("Yes", "Ja"), ("No", "Nein")]
    for languages in "", 'source-language="en"', 'source-language="en" target-language="en"':
        assert sides(write("a.xlf", version_1(both("a", "b"), languages=languages))) == [("a", "b")]


def test_an_embedded_document_may_have_any_size_and_a_unit_may_not(write):
    header = f"<header><internal-file>{'a' * 18_000_000}</internal-file></header>"
    assert sides(write("a.xlf", version_1(both("a", "b"), header=header))) == [("a", "b")]
    with pytest.raises(InputError, match="line 2: a unit is longer than the limit"):
        sides(write("a.xlf", version_1(header)))


@pytest.mark.parametrize(
    "code, text",
    [
        ('<x id="PH" equiv-text="count"/>', "{count}"),
        ('<x id="INTERPOLATION_1"/>', "{INTERPOLATION_1}"),
        ('<x id="I" equiv-text="{{ a &lt; b }}"/>', "{{ a < b }}"),
        ('<ph id="0" equiv="PH" disp="this.n"/>', "{this.n}"),
        ('<ph id="1">&amp;amp;</ph>', "&"),
        ('<x id="START_BOLD_TEXT" ctype="x-b"/>', ""),
        ('<x id="START_LINK" equiv-text="&lt;a>"/>', ""),
    ],
)
def test_a_variable_stays_one_and_formatting_goes(write, code, text):
    content = version_1(both(f"a{code}b", f"c{code}d"))
    assert sides(write("a.xlf", content)) == [(f"a{text}b", f"c{text}d")]


def test_a_target_that_keeps_only_the_id_has_the_sources_variable(write):
    content = version_1(both('Hi <x id="I" equiv-text="{{ n }}"/>', 'Hallo <x id="I"/>'))
    assert sides(write("a.xlf", content)) == [("Hi {{ n }}", "Hallo {{ n }}")]


def test_only_finished_translations_are_pairs(write, prepared, dropped):
    trados = '<sdl:seg-defs><sdl:seg id="1" conf="RejectedTranslation"/></sdl:seg-defs>'
    units = [
        ("", 'state="needs-review-translation"', None),
        ('approved="yes"', 'state-qualifier="fuzzy-match"', None),
        ("", 'state="final" state-qualifier="mt-suggestion"', None),
        ("", 'state="needs-review-translation" state-qualifier="fuzzy-match"', "unfinished"),
        ('approved="no"', 'state="needs-review-translation"', "unfinished"),
        ("", 'state="needs-l10n"', "unfinished"),
        ("", 'state-qualifier="rejected-inaccurate"', "rejected"),
        ('translate="no"', "", "not_translatable"),
        ('restype="x-gettext-domain-header"', "", "not_translatable"),
    ]
    lines = [
        f"<trans-unit {unit}><source>s{n}</source><target {target}>t{n}</target></trans-unit>"
        for n, (unit, target, _) in enumerate(units)
    ]
    mark = '<mrk mtype="seg" mid="1">{}</mrk>'
    lines += [
        f'<group translate="no"><trans-unit>{both("s", "t")}</trans-unit></group>',
        f"<trans-unit><seg-source>{mark.format('u')}</seg-source>"
        f"<target>{mark.format('v')}</target>{trados}</trans-unit>",
    ]
    file = write("a.xlf", version_1().replace("<group></group>", "\n".join(lines)))
    folder = prepared(TranslationStage, input=file, valid_input=file)
    reasons = [*(reason for *_, reason in units), "not_translatable", "rejected"]
    expected = {(line, reason) for line, reason in enumerate(reasons, 1) if reason}
    assert {(row["line"], row["reason"]) for row in dropped(folder)} == expected
    assert len(folder.train) == len(folder.valid) == len(sides(file)) == 3
    segments = f'<segment state="initial">{both("a", "b")}</segment><segment>{both("c", "d")}'
    assert sides(write("b.xlf", version_2(f"{segments}</segment>"))) == [("c", "d")]


def test_targets_that_name_their_languages_are_columns_of_their_own(write):
    units = (f'<source>Yes</source><target xml:lang="{x}">{x}</target>' for x in ("de", "fr"))
    path = write("a.xlf", version_1(*units, languages='source-language="en"'))
    with pytest.raises(InputError, match="1: 'de', 2: 'fr'"):
        sides(path)
    assert sides(path, source_column="en", target_column="fr") == [("Yes", ""), ("Yes", "fr")]


@pytest.mark.parametrize("name", ["a.po", "catalogue"])
def test_a_catalogue_gives_its_finished_messages(write, name):
    content = (
        'msgid ""\nmsgstr "Language: de_CH\\n"\n\nmsgctxt "menu"\nmsgid "Say \\"no\\""\n'
        'msgstr ""\n"Sag "\n"nein"\n\n#, fuzzy\nmsgid "Open"\nmsgstr "Zu"\n\n'
        'msgid "%d dog"\nmsgid_plural "%d dogs"\nmsgstr[0] "%d Hund"\nmsgstr[1] "%d Hunde"\n\n'
        '#~ msgid "Old"\n#~ msgstr "Alt"\n'
    )
    pairs = [('Say "no"', "Sag nein"), ("%d dog", "%d Hund"), ("%d dogs", "%d Hunde")]
    assert sides(write(name, content)) == pairs
    assert sides(write(name, content), source_column="de", target_column="en")[1] == pairs[1][::-1]
    with pytest.raises(InputError, match=r"Syntax error .*line 3"):
        sides(write(name, 'msgid "a"\nmsgstr "b"\nbroken\n'))


@pytest.mark.parametrize(
    "name, content",
    [
        ("a.csv", "source,target,fuzzy\nOpen,Zu,True\nHi,Hallo,False\n"),
        ("a.csv", "en,de,answer\nOpen,Zu,reject\nGo,Geh,ignore\nHi,Hallo,accept\n"),
        (
            "a.mxliff",
            version_1(both("Open", "Zu"), both("Hi", "Hallo")).replace(
                'id="u"', 'm:confirmed="0"', 1
            ),
        ),
    ],
    ids=range(3),
)
def test_pairs_that_a_tool_marks_as_drafts_are_not_trained_on(write, prepared, name, content):
    assert sides(write(name, content)) == [("Hi", "Hallo")]
    folder = prepared(TranslationStage, input=write(name, content), valid_size=0, level="word")
    assert len(folder.train) == 1
