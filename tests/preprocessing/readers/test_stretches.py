"""A file that is read in stretches gives what it gives when read whole."""

import gzip
import json
from itertools import chain
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.documents import DocumentReader
from heedful.preprocessing.readers.lines import WHOLE
from heedful.preprocessing.readers.pairs import PairReader
from heedful.preprocessing.readers.stretches import divide, survey

AS_FOUND = {"format": None, "header": None, "encoding": None}
DOCUMENTS = DocumentReader(text=None, **AS_FOUND)
PAIRS = PairReader(source_column=None, target_column=None, **AS_FOUND)
LINE = st.sampled_from(["Été.", "a b c d e f g h", "= = Part = =", "数\u2028学", "\ufeffx"])
TEXTS = st.lists(st.lists(LINE, min_size=1, max_size=4), min_size=8, max_size=20)
# Each file's name, its first lines, and the lines for one of the TEXTS.
FORMATS = [
    (DOCUMENTS, [("a.txt", ["One."], lambda x: [" ", *x])]),
    (DOCUMENTS, [("a", [], lambda x: ["<doc id=1>", x[0], "", *x, "</doc>"])]),
    (DOCUMENTS, [("a", [], lambda x: [" ", " = Title = ", " ", x[0], "", *x[1:]])]),
    (DOCUMENTS, [("a.jsonl", [], lambda x: [json.dumps({"text": "\n".join(x)}), ""])]),
    (PAIRS, [("a.tsv", ["List", "de\ten"], lambda x: [f"{x[0]}\t{x[-1]}", "", "de\ten"])]),
    (PAIRS, [("a.en", [], lambda x: x), ("a.de", [], lambda x: [each[::-1] * 3 for each in x])]),
]


def stretches_of(reader, files, blocks):
    return divide([survey(reader, files, block, blocks) for block in range(blocks)])


def read(reader, files, stretches):
    return list(chain.from_iterable(reader.open(files, each, ())[1] for each in stretches))


@pytest.mark.parametrize("reader, kinds", FORMATS)
@settings(max_examples=6)
@given(texts=TEXTS, blocks=st.integers(2, 12), ending=st.sampled_from(["\n", "\r\n"]))
def test_the_stretches_hold_the_records_of_the_whole(write, reader, kinds, texts, blocks, ending):
    files = [
        Path(write(name, ending.join(chain(first, *map(lines, texts * 3))) + ending * (blocks % 2)))
        for name, first, lines in kinds
    ]
    stretches = stretches_of(reader, files, blocks)
    assert len(stretches) > 1
    assert read(reader, files, stretches) == read(reader, files, [[WHOLE] * len(files)])


@pytest.mark.parametrize("counts", [(90, 40), (40, 90), (90, 89)])
def test_files_of_unequal_length_get_the_message_of_the_whole(write, counts):
    files = [Path(write(f"a.{n}", "word\n" * n)) for n in counts]
    message = f"has {counts[0]} lines and .* has {counts[1]}, so line {min(counts) + 1} is the"
    with pytest.raises(InputError, match=message):
        read(PAIRS, files, stretches_of(PAIRS, files, 5))


def test_only_a_very_long_document_is_divided(write, monkeypatch):
    lines = [f"Line {n:03}." for n in range(200)]
    files = [Path(write("a.txt", "\n".join([*lines[:20], "", *lines[20:]])))]
    assert len(stretches_of(DOCUMENTS, files, 8)) == 1
    monkeypatch.setattr("heedful.preprocessing.readers.stretches._LONGEST_UNDIVIDED", 500)
    parts = read(DOCUMENTS, files, stretches_of(DOCUMENTS, files, 8))
    assert "\n".join(part.text for part in parts).split("\n") == lines
    assert len(parts) > 4 and [part.line for part in parts if not part.continued] == [1, 22]


@pytest.mark.parametrize(
    "name, content, encoding",
    [
        ("a.csv", b'a,"x\ny"\n' * 9, None),
        ("a.tsv", gzip.compress(b"a\tx\n" * 9), None),
        ("a.tsv", "\u0a05\tx\n".encode("utf-16") * 9, "utf-16"),
    ],
    ids=["quotes", "packed", "wide"],
)
def test_what_can_only_be_read_from_its_start_is_not_divided(write, name, content, encoding):
    reader = PairReader(source_column="0", target_column="1", **AS_FOUND | {"encoding": encoding})
    assert survey(reader, [Path(write(name, content))], 1, 2) == []
