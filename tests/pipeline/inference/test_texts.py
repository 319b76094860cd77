"""What surrounds the search, with a stand-in for the model whose alignment is known."""

import re
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from heedful.pipeline.inference.search.engine import Origin, Search, Translation
from heedful.pipeline.inference.texts.glossary import Glossary
from heedful.pipeline.inference.texts.number_check import NUMBER_WORD, lacking_numbers
from heedful.pipeline.inference.texts.protected import find_spans
from heedful.pipeline.inference.texts.text_translator import Handling, TextTranslator
from heedful.preprocessing.errors import InputError

quick = settings(max_examples=150, deadline=None, derandomize=True, database=None)

WORDS = {
    "the": "le",
    "red": "rouge",
    "cat": "chat",
    "sees": "voit",
    "dog": "chien",
    "runs": "court",
}
WORDS |= {"street": "Straße", "好": "good", "。": ".", "good": "好。", "7": "sept", "5": "cinq"}


class WordByWord:
    """A vocabulary and an engine. It goes word by word, and puts `red` after its noun."""

    unk_id, max_length = -1, 256

    def __init__(self, drops="", language=None):
        self.tokens, self.drops, self.read = [], drops.split(), []
        vocabulary = SimpleNamespace(encode=self._ids, decode=self._text, unk_id=-1, end_id=-1)
        self.model = SimpleNamespace(
            vocabulary=vocabulary,
            target_vocabulary=vocabulary,
            info={},
            settings={"language": language},
        )

    def _ids(self, texts):
        rows = [re.findall(r" ?(?:>>\w+<<|[^\W好]+|\S)", f" {text}") for text in texts]
        return [[self._id(token) for token in row] for row in rows]

    def _id(self, token):
        if token not in self.tokens:
            self.tokens.append(token)
        return self.tokens.index(token)

    def _text(self, ids):
        return "".join(self.tokens[each] for each in ids if each >= 0).strip()

    def _order(self, source):
        words = [self.tokens[each].strip() for each in source]
        order = [at for at, word in enumerate(words) if word not in self.drops and ">>" not in word]
        for place in range(len(order) - 1):
            if words[order[place]] == "red" and words[order[place + 1]] in ("cat", "dog"):
                order[place], order[place + 1] = order[place + 1], order[place]
        return order

    def encode(self, texts, origins=()):
        self.read += [text.strip() for text in texts]
        return self._ids(texts)

    def search(self, sources, search, seeds):
        def translated(token):
            word = WORDS.get(token.strip().lower(), token.strip())
            return self._id(" " * token.startswith(" ") + word)

        found = []
        for source in sources:
            ids = [-1, *(translated(self.tokens[source[at]]) for at in self._order(source)), -1]
            ranks = range(search.n_best)
            scores = [-1 - rank**2 / len(ids) for rank in ranks]
            found.append([Translation(self._text(ids) + "!" * r, scores[r], ids) for r in ranks])
        return found

    def attention(self, source, target):
        return 0.9 * np.eye(len(source))[self._order(source)] + 0.1 / max(1, len(source))


def translated(text, engine=None, **handling):
    translator = TextTranslator(engine or WordByWord(), Handling(**handling))
    return translator.translate([text], Search(), [Origin("in.txt", 4)])[0][0].text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("The cat runs.  The dog runs!", "le chat court. le chien court!"),
        ("\n cat\r\n\r\n  dog. Cat\n", "\n chat\r\n\r\n  chien. chat\n"),
        ("the cat\n", "le chat"),
        ("好。好。", "good. good."),
        ("Cat. Good <p>Good</p>", "chat. 好。<p>好。</p>"),
        ("THE RED CAT SEES {name}. The street", "LE CHAT ROUGE VOIT {name}. le Straße"),
        ("THE <b>STREET</b>", "LE <b>STRAẞE</b>"),
        ("THE STRAßE CAT", "LE STRAẞE CHAT"),
        ("好 DVD 好。", "good DVD good."),
        ("the cat&#39;s caf&eacute; &amp; dog", "le chat's café &amp; chien"),
        ("<a b='c&eacute;'>cat</a> &pi; dog", "<a b='c&eacute;'>chat</a> &pi; chien"),
        ("<script>cat(); dog</script><p>cat</p>", "<script>cat(); dog</script><p>chat</p>"),
        (r"The cat runs.\nThe dog\n", r"le chat court.\nle chien\n"),
        ("the <b>red</b> <i>cat</i> runs.", "le <i>chat</i> <b>rouge</b> court."),
        ("the <b>red <i>cat</i></b> runs.", "le <b><i>chat</i> rouge</b> court."),
        ("<b>the cat runs.</b> <i>The dog</i>.", "<b>le chat court.</b> <i>le chien</i>."),
        ("the <b>cat runs. The dog</b> runs.", "le <b>chat court. le chien</b> court."),
        ("<ul><li>red cat</li><li>dog</li></ul>", "<ul><li>chat rouge</li><li>chien</li></ul>"),
        ("the 🦉 red cat runs 👍🏽. Dog. 🇳🇴", "le 🦉 chat rouge court 👍🏽. chien. 🇳🇴"),
        ("the cat sees <b>%s</b>, dog.", "le chat voit <b>%s</b>, chien."),
        ("%d cat sees https://a.org/x_(y).", "%d chat voit https://a.org/x_(y)."),
        ("the [red](https://a.org) cat (a@b.org).", "le chat [rouge](https://a.org) (a@b.org)."),
        ("%d cat sees {count} red dog", "%d chat voit {count} chien rouge"),
        ("{name}: the cat runs, %s!", "{name}: le chat court, %s!"),
        ("12  345", "12  345"),
        ("• the cat\n  - > dog\n## cat", "• le chat\n  - > chien\n## chat"),
        ("  - the **red** cat", "  - le chat **rouge**"),
        ("the cat sees <pre>red dog</pre>", "le chat voit <pre>red dog</pre>"),
        ('cat <i translate="no">red dog</i> runs', 'chat <i translate="no">red dog</i> court'),
        ("7 cat sees 5 dog.", "7 chat voit 5 chien."),
        (
            "the cat sees {n, plural, =0 {the cat} other {# red dog {g, select, x { runs}}}}.",
            "le chat voit {n, plural, =0 {le chat} other {# chien rouge {g, select, x { court}}}}.",
        ),
        ("<b>%d</b> / {total}", "<b>%d</b> / {total}"),
        (" \u200b ", ""),
    ],
)
@pytest.mark.parametrize("drops", ["", "X Y 4"], ids=["copies stand-ins", "loses them"])
def test_a_text_comes_out_whole(text, expected, drops):
    assert translated(text, WordByWord(drops)) == expected


def test_a_stand_in_that_comes_out_twice_is_not_used(monkeypatch):
    monkeypatch.setitem(WORDS, "dog", "X")
    assert translated("the dog sees {name}") == "le X voit {name}"


def test_an_entity_for_a_space_or_a_quote_does_not_join_sentences():
    text = "The cat runs.&nbsp;&quot;The dog runs.&quot; The cat sees."
    assert read(text) == ["The cat runs.", "The dog runs.", "The cat sees."]


def read(text, engine=None, **handling):
    translated(text, engine := engine or WordByWord(), **handling)
    return engine.read


def test_what_the_model_reads():
    assert read(">>fr<< A cat. A <b>dog</b>.") == [">>fr<< A cat.", ">>fr<< A dog."]
    assert read("1. See Node.Js, I say.") == ["See Node.Js, I say."]
    assert read("SO I SEE, DON'T I?") == ["So I see, don't I?"]
    assert read("X has %d of {name}.") == ["X has  of.", "X has 4 of Y."]
    assert read("A cat. It sees a dog The dog is red") == [
        "A cat.",
        "It sees a dog",
        "The dog is red",
    ]
    assert read("Eat. It has vitamin A from the sea") == ["Eat.", "It has vitamin A from the sea"]
    long = "The cat runs down the street for a while.", "The dog does not run after it today."
    assert read('"{} {}"'.format(*long)) == [f'"{long[0]}', f'{long[1]}"']
    text = "A CAT. <b>A</b>\n12"
    assert read(text, split=False, protect=False) == [text]
    assert read(text, protect=False) == ["A CAT.", "<b>A</b>", "12"]
    assert read(text, split=False) == ["A cat. a 12"]


def test_the_language_is_the_models_unless_given():
    text = "Er kam bzw. Sie ging."
    assert len(read(text, WordByWord(language="de"))) == len(read(text, language="German")) == 1
    assert len(read(text, WordByWord(language="de"), language="en")) == 2


@pytest.mark.parametrize(
    "span",
    [
        *[":name", "%user%", "$user$", "%<name>s", "%{name}", "{{{x}}}", "$t(key)", "__name__"],
        *["[[name]]", "%-5.2f", "%2$lu", "%dpx", "%%", "%<PRIu64>", "%.*s", "{0:>10}", r"C:\a.b"],
        *["example.com", "a.co.org/x", "docs/read_me.md", "/usr/bin/dog", "~/.config/app/"],
        *["<%= name %>", "{% if a and b %}", "{{ a | b }}", '<code class="x">a b</code>'],
    ],
)
def test_a_placeholder_is_one_whole_span(span):
    assert [each.text for each in find_spans(f"The cat sees {span}.")] == [span]


@pytest.mark.parametrize(
    "text",
    [
        *["50% of 100%sure", "a < b > c", "R&D costs $5 @ home", "I <3 [sic] (a) →", ">>fr<< a"],
        *["It`s a dog and that`s it", "A woman <wearing a hat>", "age<limit and the speed>3"],
        *["and/or/not", "a / b", "It ran.completely", "e.g. 3.5"],
        *["{A man is sitting.}", "10 %faster", "a 100 %silk shirt", "Note: a b:c", "-5 or 2 * 3"],
    ],
)
def test_ordinary_text_has_no_spans(text):
    assert not find_spans(text)


PIECES = st.sampled_from(
    [*WORDS, ".", ",", "The", "\n", "😀", "{a}", "%s", "%d", "<br/>", "x@y.org"]
)
MARKED_UP = st.recursive(
    PIECES,
    lambda inner: st.builds(
        lambda parts, tag: f"<{tag}>{' '.join(parts)}</{tag}>" if tag else " ".join(parts),
        st.lists(inner, max_size=5),
        st.sampled_from(["", "b", "i", "p"]),
    ),
    max_leaves=15,
)


@quick
@given(MARKED_UP, st.sampled_from(["", "X 4 cat", "the red cat dog ."]))
def test_each_span_comes_out_once_and_tags_stay_nested(text, drops):
    output = translated(f"{text} .", WordByWord(drops))
    ElementTree.fromstring(f"<a>{output}</a>")
    for span in "\n", "😀", "{a}", "<br/>", "x@y.org", "<b>", "<i>", "<p>":
        assert output.count(span) == text.count(span)
    assert re.findall("%[sd]", output) == re.findall("%[sd]", text)


@quick
@given(
    st.text(st.sampled_from('aA .\n<>/{}%d"(&;@好。\u0301\xa0😀1') | st.characters(codec="utf-8"))
)
def test_any_text_keeps_its_spans_and_its_lines(text):
    output = translated(f"\n{text}")
    assert output.count("\n") == 1 + text.count("\n")
    assert all(span.text in output for span in find_spans(text))


def test_thousands_of_nested_tags_keep_their_order():
    text = "the " + "<b>" * 2_000 + "cat" + "</b>" * 2_000 + " runs"
    assert translated(text) == text.replace("the", "le").replace("cat", "chat").replace(
        "runs", "court"
    )


@pytest.mark.parametrize("penalty", [0, 1])
def test_the_n_best_of_a_paragraph_are_the_best_of_all_combinations(penalty):
    translator, search = (
        TextTranslator(WordByWord(), Handling()),
        Search(length_penalty=penalty, n_best=5),
    )
    parts = ["The cat.", "The red dog sees the cat."]
    one, other, both = translator.translate([*parts, " ".join(parts)], search)
    weights = np.array([4 / 12, 8 / 12]) ** penalty
    every = {f"{a.text} {b.text}": weights @ [a.score, b.score] for a in one for b in other}
    assert [each.score for each in both] == pytest.approx(sorted(every.values())[::-1][:5])
    assert [each.score for each in both] == pytest.approx([every[each.text] for each in both])


@pytest.mark.parametrize(
    ("source", "translation", "lacking"),
    [
        ("1,250.50 or 3.5", "3,5 oder 1.250,5", []),
        ("12000 at 09:30 on 3/14/2020", "12 000 am 14.03.2020 um 9.30", []),
        ("12 and 5", "١٢ و ５", []),
        ("0.125 mg, -5 C, v1.10", "125 mg, 5 C, v1.1", ["0.125", "-5", "v1.10"]),
        ("pages 3-5 at -0.50", "Seiten 3 bis 5 bei −0,5", []),
        ("1/20 or 3/4", "1/2 oder 3 von 4", ["1/20"]),
        ("3.5 and 12 and 12", "35 und 12 und 120", ["3.5", "12"]),
    ],
)
def test_numbers_may_be_written_in_another_way(source, translation, lacking):
    assert lacking_numbers(source, translation) == lacking


def test_a_number_that_a_language_may_count_otherwise_is_only_warned_of(caplog):
    translated("8 cat sees {0} 7.")
    translated("7 cat", protect=False)
    assert not caplog.text
    assert translated("The dog runs. The cat sees 7 million.").endswith("sept million.")
    assert "in.txt, line 4: the translation lacks or changes the number 7." in caplog.text


def test_a_headline_is_also_read_in_ordinary_case():
    assert read("The Cat in the Street") == ["The Cat in the Street", "The cat in the street"]
    assert len(read("The Cat in the Street", language="de")) == 1
    assert len(read("Tom sees New York")) == 1


def test_nothing_is_glued_to_an_address(monkeypatch):
    monkeypatch.setitem(WORDS, "x", "Rot-X-Shirt")
    assert translated("the a@b.org runs") == "le Rot a@b.org Shirt court"


@quick
@given(
    st.lists(st.sampled_from(["cat", "dog,", "runs;", "{a}", "好好好", "<b>cat</b>"]), max_size=60)
)
def test_a_sentence_past_the_limit_is_split_and_loses_nothing(words):
    engine, text = WordByWord(), " ".join(["the", *words])
    whole, engine.max_length = translated(text), 5
    engine.encode = lambda texts, origins: [ids[:5] for ids in engine._ids(texts)]
    assert translated(text, engine).replace(" ", "") == whole.replace(" ", "")


def test_a_translation_that_meets_the_length_limit_is_made_in_parts(caplog):
    engine = WordByWord()
    search = engine.search
    engine.search = lambda *given: [
        [Translation(engine._text(best.ids[:4]), 0, best.ids[:4])] if best.ids[5:] else [best]
        for (best,) in search(*given)
    ]
    text = "the cat runs, the dog sees the cat"
    assert translated(text, engine) == "le chat court, le chien voit le chat"
    assert not caplog.text
    assert translated(text, engine, split=False, protect=False) == "le chat court"
    assert "line 4: the translation is cut off" in caplog.text


TERMS = {"cat": "matou", "red dog": "roquet", "Rex": "", "runs": "court", "A7": "Huit", "好": "bon"}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("the red <b>cat</b> sees the Cat.", "le <b>matou</b> rouge voit le matou."),
        ("the red dog runs", "le roquet court"),
        ("the cats sees rex, bobcat", "le cats voit rex, bobcat"),
        ("Rex sees {cat} cat.", "Rex voit {cat} matou."),
        ("THE CAT RUNS", "LE MATOU COURT"),
        ("Cat!", "Matou!"),
        ("the A7 runs", "le Huit court"),
        ("the 好。", "le bon."),
    ],
)
def test_a_glossarys_terms_take_the_place_of_the_models(text, expected, monkeypatch):
    monkeypatch.setitem(WORDS, "rex", "roi")
    expected = expected.replace("rex", "roi")
    assert translated(text, glossary=Glossary(TERMS)) == expected


@quick
@given(MARKED_UP, st.sampled_from(["", "X 4 cat", "red dog"]))
def test_each_term_appears_even_if_the_model_drops_it(text, drops):
    output = translated(f"the {text}", WordByWord(drops), glossary=Glossary({"cat": "matou"}))
    assert re.findall(r"matou|chat", output.lower()) == ["matou"] * text.count("cat")


def test_terms_are_counted_by_occurrence():
    sources, outputs = ["Cat, cat {cat} Rex", "dog"], ["Matou matous Rex", "matou"]
    assert Glossary(TERMS).counts(sources, outputs).tolist() == [[2, 3], [0, 0]]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.tsv", "cat\tKatze\nRex\t\n"),
        ("a.tsv", "source\ttarget\nRex\t\ncat\tKatze\n"),
        ("a.csv", "de,en\nKatze,cat\n,Rex\n"),
    ],
)
def test_a_glossary_is_read_in_the_models_direction(tmp_path, name, content):
    (path := tmp_path / name).write_text(content)
    model = SimpleNamespace(info={"layout": {"languages": ["en", "de"]}})
    terms = Glossary.read(str(path), model).terms("source en Rex cat", "")
    assert [term.target for term in terms] == ["Rex", "Katze"]


def test_a_restored_number_keeps_its_sign_and_its_hyphens():
    text = "+49, 2024-03-01, 3–5 or 3-5pm"
    assert NUMBER_WORD.findall(text) == ["+49", "2024-03-01", "3–5"]


@pytest.mark.parametrize("content", [b"dog,K\xf6ter\n", b"Rex,\nBello,\n"])
def test_a_glossary_that_cannot_be_read_gets_advice_that_works(tmp_path, content):
    (path := tmp_path / "a.csv").write_bytes(content)
    with pytest.raises(InputError, match=r"^[^=]*glossary= UTF-8[^=]*$"):
        Glossary.read(str(path), None)
    path.write_text("source,target\nRex,\nBello,\n")
    assert Glossary.read(str(path), None).terms("Rex", "")


def test_a_term_with_two_targets_is_refused(tmp_path):
    (path := tmp_path / "a.tsv").write_text("cat\tKatze\ndog\tHund\ncat\tKater\n")
    with pytest.raises(InputError, match=r"line 3.*'Katze'"):
        Glossary.read(str(path), None)
