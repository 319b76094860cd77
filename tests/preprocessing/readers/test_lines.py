import bz2
import gzip
import io
import lzma
import os
from itertools import islice
from pathlib import Path
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from xopen import xopen

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.limits import MAX_LINE_CHARACTERS
from heedful.preprocessing.readers.files import find_files
from heedful.preprocessing.readers.lines import read_lines
from heedful.preprocessing.readers.pairs import read_pairs

LINE = st.text(st.characters(exclude_categories=["Cc", "Cs", "Cf", "Zl", "Zp"]), max_size=20)


@given(st.lists(LINE), st.sampled_from(["\n", "\r\n"]), st.sampled_from(["utf-8", "utf-8-sig"]))
def test_lines_come_back_as_written(write, lines, ending, encoding):
    content = "".join(line + ending for line in lines).encode(encoding)
    assert list(read_lines(write("a.txt", content))) == lines


@pytest.mark.parametrize("mark", "\r\u2028\u2029\x85\x0b\x0c\x1c")
def test_only_a_line_feed_ends_a_line(write, mark):
    pairs = read_pairs(source=write("a", f"a{mark}b\nc\n"), target=write("b", "x\ny\n"))
    assert [pair[:2] for pair in pairs] == [("a b", "x"), ("c", "y")]


def test_the_last_line_needs_no_ending(write):
    assert list(read_lines(write("a", b"a\r\nb"))) == ["a", "b"]


def test_carriage_returns_alone_get_a_message(write):
    with pytest.raises(InputError, match=r"mac\.txt, line 1 holds carriage returns"):
        list(read_lines(write("mac.txt", b"a\rb\rc\r")))


def test_standard_input_is_read_like_a_file(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"\xef\xbb\xbfa\r\n\nb")))
    assert list(read_lines(None)) == ["a", "", "b"]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_has_to_be_named(write, encoding):
    path = write("tea.txt", "thé vert\n".encode(encoding))
    with pytest.raises(InputError, match=r"tea\.txt is not UTF-8.*encoding="):
        list(read_lines(path))
    assert list(read_lines(path, encoding)) == ["thé vert"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le"])
def test_a_byte_order_mark_is_dropped_under_a_named_encoding_too(write, encoding):
    assert list(read_lines(write("a", "\ufefftea\n".encode(encoding)), encoding)) == ["tea"]


def test_an_unknown_encoding_gets_a_message(write):
    with pytest.raises(InputError, match="encoding=klingon"):
        list(read_lines(write("a", "a"), "klingon"))


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zst"])
def test_compressed_files_are_read_and_damaged_ones_are_named(tmp_path, suffix):
    path, lines = tmp_path / f"a.txt.{suffix}", [f"line {n}" for n in range(500)]
    with xopen(path, "wt", threads=0) as file:
        file.write("\n".join(lines))
    assert list(read_lines(path)) == lines
    packed = path.read_bytes()
    for damaged in (packed[: len(packed) // 2], b"not packed at all"):
        path.write_bytes(damaged)
        with pytest.raises(InputError, match=f"Cannot read .*a.txt.{suffix}"):
            list(read_lines(path))


@pytest.mark.parametrize("module", [gzip, bz2, lzma])
def test_a_file_that_expands_without_end_is_refused_before_its_first_line(write, module):
    suffix = {gzip: "gz", bz2: "bz2", lzma: "xz"}[module]
    path = write(f"endless.{suffix}", module.compress(b"\n" * 2**20) * 2_000)
    with pytest.raises(InputError, match="more than 400 times its size"):
        next(read_lines(path))


def test_a_line_may_be_as_long_as_the_limit_and_no_longer(write):
    longest = "a" * MAX_LINE_CHARACTERS
    lines = read_lines(write("long.txt", f"{longest}\n{longest}a\n"))
    assert len(next(lines)) == MAX_LINE_CHARACTERS
    with pytest.raises(InputError, match=r"long\.txt, line 2 is longer than the limit"):
        next(lines)


def test_sides_of_unequal_length_name_both_files_and_the_first_lone_line(write):
    with pytest.raises(InputError, match=r"a\.en has 3 lines and .*a\.de has 2, so line 3"):
        list(read_pairs(source=write("a.en", "a\nb\nc\n"), target=write("a.de", "x\ny\n")))


def test_blank_lines_at_the_end_of_one_side_do_not_count(write):
    assert len(list(read_pairs(source=write("a", "a\n\n \n"), target=write("b", "x")))) == 1


def test_a_folder_gives_its_data_files_in_natural_order(write, tmp_path):
    for name in ("p10", "p2", "sub/p1", ".DS_Store", "README.md", "_SUCCESS", "~$book.xlsx"):
        write(f"in [v2]/{name}", "text")
    for name in ("manifest.json", "dataset_dict.json"):
        write(f"in [v2]/prepared/{name}", "{}")
    assert [path.name for path in find_files(f"{tmp_path}/in [v2]")] == ["p2", "p10", "p1"]
    assert [path.name for path in find_files(f"{tmp_path}/*/p[0-9]*")] == ["p2", "p10"]


@pytest.mark.parametrize("pattern", ["missing.txt", "missing/*.txt", ""])
def test_a_missing_file_gets_a_message(pattern):
    with pytest.raises(InputError, match="There is no file at"):
        find_files(pattern)


def test_a_table_in_a_pipe_is_refused_since_its_start_would_be_lost(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match="is a pipe"):
        list(read_pairs(input=str(tmp_path / "pipe")))


def test_a_hub_address_gives_the_files_of_one_split(write, tmp_path, monkeypatch):
    repository, commit = "cache/datasets--owner--pairs", "1" * 40
    write(f"{repository}/refs/main", commit)
    for split in ("train", "test"):
        write(f"{repository}/snapshots/{commit}/data/{split}-0.tsv", f"{split}\tx\n")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)

    (pair,) = read_pairs(input="hf://datasets/owner/pairs/data/train-*")
    assert (pair.source, Path(pair.file).name) == ("train", "train-0.tsv")
    with pytest.raises(InputError, match="Cannot fetch hf://datasets/owner/other/x"):
        find_files("hf://datasets/owner/other/x")
    with pytest.raises(InputError, match="Give those of one split"):
        find_files("hf://datasets/owner/pairs")


def test_a_file_that_starts_as_text_and_then_expands_is_refused_before_that_part(write):
    text = Random(0).randbytes(300_000).hex("\n", 20).encode() + b"\n"
    path = write("late.gz", gzip.compress(text) + gzip.compress(b"again\n" * 2**18) * 2_000)
    with pytest.raises(InputError, match="more than 400 times its size"):
        list(islice(read_lines(path), 10**6))


def test_text_that_starts_like_a_compressed_file_is_text(write):
    assert list(read_lines(write("a.txt", "BZh9 is a code\n"))) == ["BZh9 is a code"]
    assert list(read_lines(write("b.txt", bz2.compress(b"packed\n")))) == ["packed"]


def test_a_file_with_several_names_is_read_once(write, tmp_path):
    write("in/2024/a.csv", "text")
    for link, target in {"0-latest": "2024", "b.csv": "2024/a.csv", "2024/up": ".."}.items():
        (tmp_path / "in" / link).symlink_to(target)
    assert find_files(f"{tmp_path}/in") == [tmp_path / "in/2024/a.csv"]
    assert len(find_files(f"{tmp_path}/in/*/a.csv")) == 1
