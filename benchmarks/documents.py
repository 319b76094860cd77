"""Put Multi30k's sentences into each format, translate the file, and score what a parser finds.

    python benchmarks/documents.py MULTI30K CHECKPOINT [--split val] [--lines N] [--rows ROW ...]

CHECKPOINT translates English to German. Times are processor time, so set OMP_NUM_THREADS=1.
"""

import argparse
import html
import logging
import re
import tempfile
import textwrap
import time
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from random import Random

import lxml.html
import pandas
import polib
import pysubs2
from common import lines_of, written
from lxml import etree
from markdown_it import MarkdownIt
from sacrebleu import BLEU

from heedful import Translator
from heedful.pipeline.ops.hardware import tune_process

TERMS = 50
TABLES = {
    "csv": (partial(pandas.DataFrame.to_csv, index=False), pandas.read_csv),
    "tsv": (partial(pandas.DataFrame.to_csv, sep="\t", quoting=3), pandas.read_table),
    "jsonl": (
        partial(pandas.DataFrame.to_json, orient="records", lines=True),
        partial(pandas.read_json, lines=True),
    ),
    "parquet": (pandas.DataFrame.to_parquet, pandas.read_parquet),
    "xlsx": (pandas.DataFrame.to_excel, pandas.read_excel),
}
FORMATS = ["txt", "md", "html", "po", "xlf", "2.xlf", "srt", "vtt", *TABLES]

wrapped = partial(textwrap.fill, width=40, break_on_hyphens=False)


def marked(
    line: str, opening: str, closing: str, escape: Callable[[str], str] = html.escape
) -> str:
    """With markup around one of its words."""
    words = list(map(escape, line.split()))
    if words[at := Random(line).randrange(len(words))].isalpha():
        words[at] = opening + words[at] + closing
    return " ".join(words)


def write(path: Path, lines: list[str]) -> None:
    """Paragraphs are wrapped, and a sentence of subtitles runs over two cues of two lines."""
    format = path.name.partition(".")[2]
    if format in TABLES:
        TABLES[format][0](pandas.DataFrame({"id": range(len(lines)), "en": lines}), path)
    elif format == "md":
        texts = (wrapped(marked(line, "**", "**", partial(re.sub, "#", r"\\#"))) for line in lines)
        written(path, (f"{['', '- ', '> '][n % 3]}{text}\n" for n, text in enumerate(texts)))
    elif format == "html":
        texts = (wrapped(marked(line, "<b>", "</b>")) for line in lines)
        written(path, ["<html><body>", *(f"<p>{text}</p>" for text in texts), "</body></html>"])
    elif format == "po":
        catalogue = polib.POFile()
        catalogue += [polib.POEntry(msgctxt=str(n), msgid=line) for n, line in enumerate(lines)]
        catalogue.save(str(path))
    elif format == "xlf":
        texts = (marked(line, '<g id="1">', "</g>") for line in lines)
        units = (
            f'<trans-unit id="{n}"><source>{t}</source></trans-unit>' for n, t in enumerate(texts)
        )
        written(path, ['<xliff version="1.2"><file><body>', *units, "</body></file></xliff>"])
    elif format == "2.xlf":
        texts = (marked(line, '<pc id="1">', "</pc>") for line in lines)
        unit = '<unit id="{}"><segment><source>{}</source></segment></unit>'
        units = (unit.format(*each) for each in enumerate(texts))
        written(path, ['<xliff version="2.0"><file id="f">', *units, "</file></xliff>"])
    elif format in ("srt", "vtt"):
        cues = pysubs2.SSAFile()
        for number, line in enumerate(lines):
            words = line.split()
            parts = [
                " ".join(words[n * len(words) // 4 : (n + 1) * len(words) // 4]) for n in range(4)
            ]
            for half in 0, 1:
                start, text = 8_000 * number + 2_000 * half, "\\N".join(parts[2 * half :][:2])
                cues.append(pysubs2.SSAEvent(start=start, end=start + 2_000, text=text))
        cues.save(str(path))
    else:
        written(path, lines)


def read(path: Path) -> list[str]:
    format = path.name.partition(".")[2]
    if format in TABLES:
        return list(TABLES[format][1](path)["translation"])
    if format in ("md", "html"):
        text = path.read_text("utf-8")
        page = lxml.html.fromstring(MarkdownIt().render(text) if format == "md" else text)
        return [each.text_content() for each in page.xpath("//p | //li[not(p)]")]
    if format == "po":
        return [entry.msgstr for entry in polib.pofile(str(path))]
    if format.endswith("xlf"):
        return ["".join(each.itertext()) for each in etree.parse(path).iter("target")]
    if format in ("srt", "vtt"):
        texts = [html.unescape(cue.plaintext) for cue in pysubs2.load(str(path))]
        return [" ".join(texts[at : at + 2]).replace("\n", " ") for at in range(0, len(texts), 2)]
    return lines_of(path)


def nouns(sources: list[str], targets: list[str]) -> dict[str, str]:
    """The commonest words after an article that mostly come with one German noun."""
    nouns, english, german, both = Counter(), Counter(), Counter(), Counter()
    for source, target in zip(sources, targets, strict=True):
        nouns.update(re.findall(r"\b(?:an?|the) ([a-z]+)\b(?=[.,]| (?:in|is|on|with)\b)", source))
        words = set(re.findall(r"\w+", source.lower()))
        capitalised = set(re.findall(r"(?<= )[A-ZÄÖÜ]\w+", target))
        english.update(words)
        german.update(capitalised)
        both.update((one, other) for one in words for other in capitalised)
    terms = {}
    for noun, _ in nouns.most_common(4 * TERMS):
        dice = {each: 2 * both[noun, each] / (english[noun] + n) for each, n in german.items()}
        if dice and dice[best := max(dice, key=dice.get)] > 0.5:
            terms[noun] = best
    return dict(list(terms.items())[:TERMS])


class Benchmark:
    def __init__(self, arguments: argparse.Namespace, folder: Path) -> None:
        self.translator, self.folder = Translator.load(arguments.checkpoint, device="cpu"), folder
        self.arguments = arguments
        self.sources, self.references = (s[: arguments.lines] for s in self.sides(arguments.split))

    def sides(self, split: str) -> list[list[str]]:
        return [lines_of(self.arguments.multi30k / f"{split}.{side}.gz") for side in ("en", "de")]

    def bleu(self, outputs: list[str]) -> str:
        return f"{BLEU().corpus_score(outputs, [self.references]).score:.1f}"

    def translated(self, format: str, lines: list[str]) -> tuple[list[str], float]:
        source, target = self.folder / f"in.{format}", self.folder / f"out.{format}"
        write(source, lines)
        start, text = time.process_time(), "en" if format in TABLES else None
        self.translator.translate_file(source, target, text=text, overwrite=True)
        return read(target), time.process_time() - start

    def formats(self) -> Iterator[tuple[str, str]]:
        for format in self.arguments.formats:
            outputs, seconds = self.translated(format, self.sources)
            assert len(outputs) == len(self.sources)
            yield f".{format}: BLEU; seconds", f"{self.bleu(outputs)}; {seconds:.1f}"

    def length(self) -> Iterator[tuple[str, str]]:
        short = self.sources[:200]
        _, one, ten = (self.translated("md", short * times)[1] for times in (1, 1, 10))
        yield "Markdown ten times as long: times the time", f"{ten / one:.1f}"

    def glossary(self) -> Iterator[tuple[str, str]]:
        real, random = nouns(*self.sides("train")), Random(0)
        invented = {noun: "Q" + "".join(random.choices("aeioukmzx", k=7)) for noun in real}
        path = self.folder / "terms.tsv"
        for name, terms, file in (
            ("No", real, None),
            ("Real", real, path),
            ("Invented", invented, path),
        ):
            written(path, ["source\ttarget", *map("\t".join, terms.items())])
            outputs, met, wanted = self.translator.translate(self.sources, glossary=file), 0, 0
            for source, output in zip(self.sources, outputs, strict=True):
                words = re.findall(r"\w+", source.lower())
                targets = Counter(terms[word] for word in words if word in terms)
                met += (targets & Counter(re.findall(r"\w+", output))).total()
                wanted += targets.total()
            # An invented term counts as the real one, so BLEU tells if it took the right place.
            back = {invented[noun]: real[noun] for noun in real}
            outputs = [
                re.sub(r"\w+", lambda w, b=back: b.get(w[0], w[0]), each) for each in outputs
            ]
            yield (
                f"{name} glossary: terms that appear; BLEU",
                f"{met} of {wanted}; {self.bleu(outputs)}",
            )


ROWS = ["formats", "length", "glossary"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("multi30k", type=Path)
    parser.add_argument("checkpoint")
    parser.add_argument("--split", default="test_2016_flickr")
    parser.add_argument("--lines", type=int)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS)
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=FORMATS)
    arguments = parser.parse_args()
    tune_process()
    logging.getLogger("heedful").addHandler(logging.NullHandler())
    print("| Input | Result |\n| --- | --- |")
    with tempfile.TemporaryDirectory() as folder:
        benchmark = Benchmark(arguments, Path(folder))
        for name in arguments.rows:
            for row in getattr(benchmark, name)():
                print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
