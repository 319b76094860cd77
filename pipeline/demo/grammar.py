"""Synthetic English-German pairs from a small grammar.

German makes a translator work: articles and adjectives agree in gender, case and number, a fronted
adverb swaps subject and verb, and a modal or "weil" sends a verb to the end.
"""

from collections.abc import Iterator
from random import Random
from typing import NamedTuple


class Noun(NamedTuple):
    english: str
    gender: str
    german: str
    german_plural: str


class Phrase(NamedTuple):
    english: str
    german: str
    plural: bool


NOUNS = [
    Noun("dog", "m", "Hund", "Hunde"),
    Noun("bird", "m", "Vogel", "Vögel"),
    Noun("king", "m", "König", "Könige"),
    Noun("cat", "f", "Katze", "Katzen"),
    Noun("cow", "f", "Kuh", "Kühe"),
    Noun("owl", "f", "Eule", "Eulen"),
    Noun("horse", "n", "Pferd", "Pferde"),
    Noun("pig", "n", "Schwein", "Schweine"),
]
ADJECTIVES = [("small", "klein"), ("big", "groß"), ("young", "jung"), ("tired", "müd")]
VERBS = [  # English, the German third person, and the German plural and infinitive
    ("see", "sieht", "sehen"),
    ("hear", "hört", "hören"),
    ("love", "liebt", "lieben"),
    ("find", "findet", "finden"),
    ("call", "ruft", "rufen"),
]
MODALS = [("can", "kann", "können"), ("must", "muss", "müssen")]
ADVERBS = [("today", "heute"), ("now", "jetzt"), ("sometimes", "manchmal")]
# By English article and gender: the German article and adjective ending, as subject and object.
DECLENSION = {
    ("the", "m"): [("der", "e"), ("den", "en")],
    ("the", "f"): [("die", "e"), ("die", "e")],
    ("the", "n"): [("das", "e"), ("das", "e")],
    ("the", "plural"): [("die", "en"), ("die", "en")],
    ("my", "m"): [("mein", "er"), ("meinen", "en")],
    ("my", "f"): [("meine", "e"), ("meine", "e")],
    ("my", "n"): [("mein", "es"), ("mein", "es")],
    ("my", "plural"): [("meine", "en"), ("meine", "en")],
}


def pairs(seed: int) -> Iterator[tuple[str, str]]:
    """Pairs with no sentence twice. The grammar has about a million."""
    random, seen = Random(seed), set()
    while True:
        english, german = (text[0].upper() + text[1:] + "." for text in _sentence(random))
        if english not in seen:
            seen.add(english)
            yield english, german


def _sentence(random: Random) -> tuple[str, str]:
    subject, thing = _phrase(random, case=0), _phrase(random, case=1)
    verb, singular, infinitive = random.choice(VERBS)
    if random.random() < 0.4:
        modal, *forms = random.choice(MODALS)
        verb, finite, rest = (
            f"{modal} {verb}",
            forms[subject.plural],
            f"{thing.german} {infinitive}",
        )
    else:
        verb += "" if subject.plural else "s"
        finite, rest = infinitive if subject.plural else singular, thing.german
    clause = f"{subject.english} {verb} {thing.english}"
    adverb = random.choice(ADVERBS)
    return random.choice(
        [
            (clause, f"{subject.german} {finite} {rest}"),
            (f"{adverb[0]} {clause}", f"{adverb[1]} {finite} {subject.german} {rest}"),
            (f"we laugh because {clause}", f"wir lachen, weil {subject.german} {rest} {finite}"),
        ]
    )


def _phrase(random: Random, case: int) -> Phrase:
    noun, plural = random.choice(NOUNS), random.random() < 0.3
    article = random.choice(["the", "my"])
    german_article, ending = DECLENSION[article, "plural" if plural else noun.gender][case]
    english = [article, noun.english + "s" * plural]
    german = [german_article, noun.german_plural if plural else noun.german]
    if random.random() < 0.4:
        adjective, stem = random.choice(ADJECTIVES)
        english.insert(1, adjective)
        german.insert(1, stem + ending)
    return Phrase(" ".join(english), " ".join(german), plural)
