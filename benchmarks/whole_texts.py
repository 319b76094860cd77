"""Make paragraphs, capitals, markup and numbers of Multi30k's sentences, and translate those.

    python benchmarks/whole_texts.py MULTI30K CHECKPOINT [--split val] [--lines N] [--rows ROW ...]

CHECKPOINT translates English to German. Each row prints as it ends, with the figure that
`split=false protect=false` gives. Speeds are by processor time, so set OMP_NUM_THREADS=1.
"""

import argparse
import logging
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from pathlib import Path
from random import Random
from xml.etree import ElementTree

from common import heedful, lines_of
from sacrebleu import BLEU

from heedful import Translator
from heedful.pipeline.ops.hardware import tune_process

Row = tuple[str, str, str, str]  # what is measured; without the handling; with it; to compare with
Translate = Callable[[list[str]], list[str]]

ROUNDS = 3
SPANS = ["{name}", "%d", "https://example.org/a_b?c=1", "info@example.org", "😀", "<b>"]
SMALL_WORDS = {"a", "an", "and", "as", "at", "by", "for", "in", "of", "on", "the", "to", "with"}
NUMBERS = {"two": "zwei", "three": "drei", "four": "vier", "five": "fünf"}
# Words whose translation is beyond doubt, as the start of the German word.
_WORDS = """
    dog=hund dogs=hund woman=frau women=frau girl=mädchen child=kind children=kinder water=wasser
    red=rot blue=blau green=grün black=schwarz white=weiß yellow=gelb street=straße beach=strand
    snow=schnee ball=ball guitar=gitarre table=tisch building=gebäude hat=hut shirt=hemd
    sitting=sitz standing=steh playing=spiel jumping=spring holding=hält wearing=trägt
"""
WORDS = dict(entry.split("=") for entry in _WORDS.split())


def bleu(outputs: list[str], references: list[str], lowercase: bool = False) -> str:
    return f"{BLEU(lowercase=lowercase).corpus_score(outputs, [references]).score:.1f}"


def share(facts: list[bool]) -> str:
    return f"{sum(facts)} of {len(facts)}"


def in_threes(lines: list[str]) -> list[str]:
    return [" ".join(lines[first : first + 3]) for first in range(0, len(lines), 3)]


def is_well_nested(text: str) -> bool:
    try:
        ElementTree.fromstring(f"<a>{text.replace('&', '')}</a>")
    except ElementTree.ParseError:
        return False
    return True


def speed_ratio(one: Translate, other: Translate, lines: list[str]) -> str:
    """How many times as fast `one` is. They take turns, so that both meet the same load."""
    ratios = []
    for turn in range(ROUNDS):
        seconds = {one: 0.0, other: 0.0}
        for side in (one, other)[:: 1 if turn % 2 else -1]:
            start = time.process_time()
            side(lines)
            seconds[side] = time.process_time() - start
        ratios.append(seconds[other] / seconds[one])
    return f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"


class Benchmark:
    def __init__(self, checkpoint: str, sources: list[str], references: list[str]) -> None:
        self.checkpoint, self.sources, self.references = checkpoint, sources, references
        self.new: Translate = Translator.load(checkpoint, device="cpu").translate
        self.old: Translate = partial(self.new, split=False, protect=False)

    @cached_property
    def one_by_one(self) -> list[str]:
        return self.old(self.sources)

    def both(self, lines: list[str]) -> list[list[str]]:
        return [self.old(lines), self.new(lines)]

    def plain(self) -> Iterator[Row]:
        scores = (bleu(each, self.references) for each in (self.one_by_one, self.new(self.sources)))
        yield "Plain sentences, BLEU", *scores, ""

    def speed(self) -> Iterator[Row]:
        yield "Plain sentences, speed", "1", speed_ratio(self.new, self.old, self.sources), ""

    def paragraphs(self) -> Iterator[Row]:
        """A few captions end in no mark, and so run into the next."""
        references = in_threes(self.references)
        scores = (bleu(each, references) for each in self.both(in_threes(self.sources)))
        yield "Three sentences, BLEU", *scores, bleu(in_threes(self.one_by_one), references)

    def capitals(self) -> Iterator[Row]:
        outputs = self.both([line.upper() for line in self.sources])
        scores = (bleu(each, self.references, True) for each in [*outputs, self.one_by_one])
        yield "Capitals, BLEU ignoring case", *scores
        yield "Capitals, outputs in capitals", *(share([*map(str.isupper, o)]) for o in outputs), ""

    def headlines(self) -> Iterator[Row]:
        random, headlines, stressed = Random(0), [], []
        for words in map(str.split, self.sources):
            raised = (w if w in SMALL_WORDS else w[0].upper() + w[1:] for w in words)
            headlines.append(" ".join(raised))
            at = random.randrange(len(words))
            stressed.append(" ".join([*words[:at], words[at].upper(), *words[at + 1 :]]))
        for name, lines in ("Headline Case", headlines), ("One word in capitals", stressed):
            scores = (
                bleu(each, self.references, True) for each in [*self.both(lines), self.one_by_one]
            )
            yield f"{name}, BLEU ignoring case", *scores

    def spans(self) -> Iterator[Row]:
        """Each line gets one at a random place. Tags go around a few words, some nested."""
        random, lines, expected = Random(0), [], []
        for number, line in enumerate(self.sources):
            words, span = line.split(), SPANS[number % len(SPANS)]
            first = random.randrange(len(words))
            if span == "<b>":
                tags = ["<b>", "</b>", "<i>", "</i>"] if random.randrange(2) else ["<b>", "</b>"]
                last = min(len(words) - 1, first + random.randrange(3))
                if len(tags) > 2:
                    words[last] = f"<i>{words[last]}</i>"
                words[first] = f"<b>{words[first]}"
                words[last] += "</b>"
            else:
                words.insert(first, span)
            lines.append(" ".join(words))
            expected.append(tags if span == "<b>" else [span])
        outputs, any_span = self.both(lines), "|".join([*map(re.escape, SPANS), "</?[bi]>"])

        def is_whole(output: str, spans: list[str]) -> bool:
            return all(output.count(span) == 1 for span in spans) and is_well_nested(output)

        whole = (share(list(map(is_whole, each, expected))) for each in outputs)
        yield "Spans, there once and well nested", *whole, ""
        rests = [[re.sub(any_span, "", line) for line in each] for each in outputs]
        yield (
            "Spans, BLEU of the rest",
            *(bleu(o, self.references) for o in [*rests, self.one_by_one]),
        )

    def placeholders(self) -> Iterator[Row]:
        """One takes the place of a number, or of the man or woman whom a caption starts with."""
        changes = [(rf"(?i)\b{one}\b", rf"(?i)\b{other}\b", "%d") for one, other in NUMBERS.items()]
        changes.append((r"^A (man|woman)\b", r"^Eine? (Mann|Frau)\b", "{name}"))
        lines, references, plain = [], [], []
        for *pair, output in zip(self.sources, self.references, self.one_by_one, strict=True):
            for english, german, placeholder in changes:
                if len(re.findall(english, pair[0])) == len(re.findall(german, pair[1])) == 1:
                    lines.append(re.sub(english, placeholder, pair[0]))
                    references.append(re.sub(german, placeholder, pair[1]))
                    plain.append(re.sub(german, placeholder, output, count=1))
                    break
        scores = (bleu(each, references) for each in [*self.both(lines), plain])
        yield f"Placeholders for words, BLEU on {len(lines)} lines", *scores

    def tags(self) -> Iterator[Row]:
        """Around one word, in the lines whose plain translation has the expected word once."""
        random, lines, starts = Random(0), [], []
        for line, output in zip(self.sources, self.one_by_one, strict=True):
            words = re.findall(r"\w+", line)
            known = [
                word
                for word in words
                if word in WORDS
                and words.count(word) == len(re.findall(rf"(?i)\b{WORDS[word]}", output)) == 1
            ]
            if known:
                word = random.choice(known)
                lines.append(re.sub(rf"\b{word}\b", f"<b>{word}</b>", line))
                starts.append(WORDS[word])
        outputs = self.both(lines)
        for name, pattern in {
            "holding the right word": r"(?i)<b>.*\b{}.*</b>",
            "holding it alone": r"(?i)<b>{}[\w-]*</b>",
        }.items():
            patterns = list(map(pattern.format, starts))
            hits = ([bool(found) for found in map(re.search, patterns, each)] for each in outputs)
            yield f"Tags, {name}", *map(share, hits), ""

    def no_letters(self) -> Iterator[Row]:
        random, forms = Random(0), ["{}", "{}.{}", "({}) {}", "{} %", "{}-{}", "***", "§ {}"]
        lines = [random.choice(forms).format(*random.sample(range(10**5), 2)) for _ in range(100)]
        copied = (share(list(map(str.__eq__, each, lines))) for each in self.both(lines))
        yield "No letters, copied", *copied, ""

    def numbers(self) -> Iterator[Row]:
        random, word = Random(0), re.compile(rf"(?i)\b({'|'.join(NUMBERS)})\b")
        lines = [line for line in self.sources if word.search(line) and not re.search(r"\d", line)]
        numbers = [str(random.randrange(2, 10 ** random.randint(1, 3))) for _ in lines]
        lines = [word.sub(number, line, 1) for number, line in zip(numbers, lines, strict=True)]
        kept = (
            [
                number in re.findall(r"\d+", each)
                for number, each in zip(numbers, outputs, strict=True)
            ]
            for outputs in self.both(lines)
        )
        yield "Numbers that come out", *map(share, kept), ""

    def export(self) -> Iterator[Row]:
        with tempfile.TemporaryDirectory() as out:
            settings = f"checkpoint={self.checkpoint}", "format=ctranslate2", "quantize=int8"
            try:
                heedful("export", *settings, f"out={out}")
            except subprocess.CalledProcessError:  # it refuses a GRU, and has said so
                return
            exported = Benchmark(out, self.sources, self.references)
            scores = (bleu(each.new(self.sources), self.references) for each in (exported, self))
            yield "int8 export, BLEU", "", *scores
            yield "int8 export, speed", "", speed_ratio(exported.new, self.new, self.sources), "1"
            for name, *figures in exported.tags():
                yield f"int8 export: {name}", *figures


ROWS = "plain speed paragraphs capitals headlines spans placeholders tags no_letters numbers export"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("multi30k", type=Path)
    parser.add_argument("checkpoint")
    parser.add_argument("--split", default="test_2016_flickr")
    parser.add_argument("--lines", type=int)
    parser.add_argument("--rows", nargs="+", choices=ROWS.split(), default=ROWS.split())
    arguments = parser.parse_args()
    tune_process()
    logging.getLogger("heedful").addHandler(logging.NullHandler())
    files = (arguments.multi30k / f"{arguments.split}.{side}.gz" for side in ("en", "de"))
    benchmark = Benchmark(arguments.checkpoint, *(lines_of(f)[: arguments.lines] for f in files))
    print("| Input | Without | With | Plain sentences |\n| --- | --- | --- | --- |")
    for name in arguments.rows:
        for row in getattr(benchmark, name)():
            print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
