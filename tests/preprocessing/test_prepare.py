import json
import pickle
import shutil
from html.parser import HTMLParser
from pathlib import Path
from random import Random

import datasets
import numpy as np
import pyarrow as pa
import pytest

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.prepare import prepare
from heedful.preprocessing.reporting.inspection import inspect_lines
from heedful.preprocessing.stages.pretraining import PretrainingStage
from heedful.preprocessing.stages.translation import TranslationStage
from heedful.preprocessing.storage.prepared import PreparedFolder


@pytest.fixture
def inputs(write, prose):
    sentences = prose(40).replace("\n\n", "\n").splitlines()
    pairs = "".join(f"{sentence}\t{sentence[::-1]}\n" for sentence in sentences)
    return {TranslationStage: write("a.tsv", pairs), PretrainingStage: write("a.txt", prose(40))}


def content(folder, skip=()):
    files = (file for file in Path(folder).rglob("*") if file.is_file() and file.name not in skip)
    return {str(file.relative_to(folder)): file.read_bytes() for file in files}


@pytest.mark.parametrize(
    "stage, options",
    [
        (TranslationStage, {}),
        (TranslationStage, {"joint_vocabulary": False}),
        (PretrainingStage, {}),
        (PretrainingStage, {"whole_word": True, "next_sentence": False, "vocab_size": 150}),
    ],
)
def test_datasets_reads_the_same_records_as_we_do(prepared, inputs, monkeypatch, stage, options):
    monkeypatch.setattr(
        "heedful.preprocessing.storage.spool.CHUNK_CHARACTERS", 2_000
    )  # for several Arrow batches
    monkeypatch.setattr("heedful.preprocessing.instances.builder._TOKENS_AT_ONCE", 2_000)
    folder = prepared(stage, input=inputs[stage], **options)
    saved = datasets.load_from_disk(folder.path)
    assert list(saved) == ["train", "valid"]
    for name, split in (
        ("train", folder.train),
        ("valid", pickle.loads(pickle.dumps(folder.valid))),
    ):
        indices = np.random.default_rng(0).permutation(len(split))
        assert len(saved[name]) == len(split)
        for column, rows in saved[name][indices.tolist()].items():
            assert split.values(column, indices) == rows
            if isinstance(rows[0], list):
                values, lengths = split.ragged(column, indices)
                assert values.tolist() == [value for row in rows for value in row]
                assert lengths.tolist() == [len(row) for row in rows]


def test_unchanged_input_is_not_prepared_again_and_changed_input_is_refused(write, tmp_path):
    def run(text="a\tx\n", **options):
        return prepare(TranslationStage(input=write("a.tsv", text), out=str(out), **options))

    out = tmp_path / "out"
    assert run().startswith("Prepared")
    before = content(out)
    assert "is up to date" in run(workers=2)
    with pytest.raises(InputError, match=r"changed: input\).*overwrite=true"):
        run("b\tx\n")
    with pytest.raises(InputError, match=r"changed: max_length\)"):
        run(max_length=9)
    with pytest.raises(InputError, match="is empty"):
        run("", overwrite=True)
    assert content(out) == before
    assert "2 kept" in run("a\tx\nb\ty\n", overwrite=True)


def test_a_folder_of_other_files_is_never_replaced(write, tmp_path):
    path = write("mine/a.tsv", "a\tx\n")
    with pytest.raises(InputError, match="never replaced"):
        prepare(TranslationStage(input=path, out=str(tmp_path / "mine"), overwrite=True))
    assert content(tmp_path / "mine") == {"a.tsv": b"a\tx\n"}


def test_overwrite_replaces_our_files_and_keeps_the_users(write, inputs, tmp_path, monkeypatch):
    (tmp_path / "volume/lost+found").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "volume")
    prepare(TranslationStage(input=inputs[TranslationStage], out=".", joint_vocabulary=False))
    theirs = {"NOTES.md": b"a", "valid/a.txt": b"b", "run/config.yaml": b"c", "b.tsv": b"a\tx\n"}
    for name, text in theirs.items():
        write(f"volume/{name}", text)
    with pytest.raises(InputError, match="is a part of out="):
        prepare(TranslationStage(input="dropped.jsonl", out=".", overwrite=True))
    for out in ".", "../anew":
        prepare(TranslationStage(input="b.tsv", out=out, overwrite=True))
    assert content(".").keys() == content("../anew").keys() | theirs.keys()
    assert content(".").items() >= theirs.items() and len(PreparedFolder.open(".").train) == 1

    write("volume/target_tokenizer.json", "mine")
    before = content(".")
    with pytest.raises(InputError, match=r"holds 'target_tokenizer\.json'"):
        prepare(TranslationStage(input="b.tsv", out=".", joint_vocabulary=False, overwrite=True))
    assert content(".") == before


@pytest.mark.parametrize("damage", [Path.unlink, lambda manifest: manifest.write_text("")])
def test_the_advice_for_a_lost_manifest_works(write, prepared, damage):
    path = prepared(TranslationStage, input=(pairs := write("a.tsv", "a\tx\n"))).path
    damage(path / "manifest.json")
    with pytest.raises(InputError, match=r"is damaged.*overwrite=true"):
        prepare(TranslationStage(input=pairs, out=str(path)))
    prepare(TranslationStage(input=pairs, out=str(path), overwrite=True))
    assert len(PreparedFolder.open(path).train) == 1


def test_an_interrupted_run_leaves_nothing_that_opens(write, prepared, tmp_path, monkeypatch):
    def interrupt(folder, report):
        assert not (tmp_path / "prepared-0").exists()
        with pytest.raises(InputError, match="did not finish"):  # what a kill would leave
            PreparedFolder.open(folder.path)
        raise KeyboardInterrupt

    monkeypatch.setattr("heedful.preprocessing.prepare.render_page", interrupt)
    with pytest.raises(KeyboardInterrupt):
        prepared(TranslationStage, input=write("a.tsv", "a\tx\n"))
    assert [path.name for path in tmp_path.iterdir()] == ["a.tsv"]


def swap_two_entries(content):
    tokenizer = json.loads(content)
    entries = tokenizer["model"]["vocab"]
    entries["a"], entries["x"] = entries["x"], entries["a"]
    return json.dumps(tokenizer).encode()


@pytest.mark.parametrize(
    "name, change, message",
    [
        ("tokenizer.json", swap_two_entries, r"tokenizer\.json is not the vocabulary .*manifest"),
        ("train/data-00000-of-00001.arrow", lambda old: old[:-20], "is damaged"),
        ("manifest.json", lambda old: old[:-20], "is damaged"),
        ("manifest.json", lambda old: old.replace(b'version": ', b'version": 9'), "Upgrade"),
    ],
)
def test_a_changed_folder_is_refused(write, prepared, name, change, message):
    path = prepared(TranslationStage, input=write("a.tsv", "a\tx\n")).path
    (path / name).write_bytes(change((path / name).read_bytes()))
    with pytest.raises(InputError, match=message):
        PreparedFolder.open(path)


@pytest.mark.parametrize("stage", [TranslationStage, PretrainingStage])
@pytest.mark.parametrize("checksums", [True, False])
def test_damage_that_keeps_the_size_is_refused(prepared, inputs, monkeypatch, stage, checksums):
    monkeypatch.setattr("heedful.preprocessing.storage.spool.CHUNK_CHARACTERS", 4_000)
    path, random = prepared(stage, input=inputs[stage]).path, Random(0)
    if not checksums:
        manifest = json.loads((path / "manifest.json").read_text())
        del manifest["checksums"]
        (path / "manifest.json").write_text(json.dumps(manifest))
    for file in [*path.glob("*/*.arrow"), *path.glob("*/*.int32")] * 8:
        whole = file.read_bytes()
        size = 1 if checksums else max(4, len(whole) // random.randint(2, 4))
        start = random.choice([len(whole) - size, random.randrange(len(whole) - size)])
        filling = random.choice([bytes(size), random.randbytes(size)])
        if checksums:
            filling = bytes([whole[start] ^ 1])
        file.write_bytes(whole[:start] + filling + whole[start + size :])
        with pytest.raises(InputError, match="is damaged"):
            PreparedFolder.open(path)
        file.write_bytes(whole)
    assert len(PreparedFolder.open(path).train)


def test_a_large_file_is_sampled_when_opened_and_read_whole_by_prepare(
    prepared, inputs, monkeypatch
):
    monkeypatch.setattr("heedful.preprocessing.storage.checksums._BLOCK_BYTES", 8)
    monkeypatch.setattr("heedful.preprocessing.storage.checksums._BLOCKS_SAMPLED", 2)
    path = prepared(TranslationStage, input=inputs[TranslationStage]).path
    file = path / "train/data-00000-of-00001.arrow"
    whole = file.read_bytes()
    file.write_bytes(whole[:8] + bytes(len(whole) - 16) + whole[-8:])
    opened = PreparedFolder.open(path)
    with pytest.raises(InputError, match="is damaged"):
        opened.train.ragged("target", np.arange(3))
    with pytest.raises(InputError, match="is damaged"):
        prepare(TranslationStage(input=inputs[TranslationStage], out=str(path)))
    file.write_bytes(whole[:-8] + bytes(8))
    with pytest.raises(InputError, match="is damaged"):
        PreparedFolder.open(path)


def test_a_copy_over_open_data_is_named_and_preparing_anew_does_no_harm(write, prepared, inputs):
    kept, hit = (prepared(TranslationStage, input=inputs[TranslationStage]) for _ in range(2))
    expected = hit.train.values("source", range(9))
    prepare(TranslationStage(input=write("b.tsv", "a\tx\n"), out=str(kept.path), overwrite=True))
    assert kept.train.values("source", range(9)) == expected
    shutil.copytree(kept.path, hit.path, dirs_exist_ok=True)
    with pytest.raises(InputError, match="while it was being read"):
        hit.train.ragged("source", np.arange(9))


def test_inspect_spells_the_label_and_keeps_control_characters_off_the_terminal(
    write, prepared, inputs
):
    folder = prepared(PretrainingStage, input=inputs[PretrainingStage])
    lines = list(inspect_lines(str(folder.path), "train", 20, "text"))
    labels = [line.split()[1] for line in lines if "is_random_next" in line]
    stored = folder.train.values("is_random_next", range(20))
    assert labels == ["NotNext" if is_random else "IsNext" for is_random in stored]

    folder = prepared(TranslationStage, input=write("b.tsv", "\x1b[2J\tx\n"))
    shown = "".join(inspect_lines(str(folder.path), "train", 1, "text"))
    assert "\x1b" not in shown
    assert r"\x1b" in shown


class Page(HTMLParser):
    def __init__(self, folder):
        super().__init__()
        self.tags, self.attributes, self.links, self.text = [], set(), [], ""
        self.feed((folder.path / "report.html").read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes.update(name for name, _ in attributes)
        self.links += [value for name, value in attributes if name == "href"]

    def handle_data(self, data):
        self.text += data


def test_users_text_stays_text_in_the_page(write, prepared):
    markup = '<script>alert(1)</script><img src="x">&amp;'
    page = Page(prepared(TranslationStage, input=write("<i>.tsv", f"a\tx\n{markup}\t{markup}\n")))
    assert markup in page.text
    assert "<i>.tsv" in page.text
    assert not {"img", "i", "link"} & set(page.tags) and page.tags.count("script") == 1  # our own
    assert "src" not in page.attributes and all(to.startswith("#") for to in page.links)


def test_the_page_shows_the_shares_and_every_target_of_its_samples(write, prepared, bert_entries):
    options = {"vocabulary": bert_entries("<", "b", ">", "c"), "mask_share": 0.5}
    folder = prepared(PretrainingStage, input=write("a", "<b> c\n<b>\n\nc <b>\nc"), **options)
    page = Page(folder)
    targets = folder.train.values("masked_lm_positions", range(len(folder.train)))
    assert page.tags.count("ruby") == sum(map(len, targets)) > 0
    assert f"IsNext{folder.report['is_next_share']:.2%}" in page.text
    assert f"are targets{folder.report['masking']['target_share']:.2%}" in page.text


@pytest.mark.parametrize("stage", [TranslationStage, PretrainingStage])
def test_no_damaged_record_of_a_large_split_is_given_out(prepared, inputs, monkeypatch, stage):
    for name, size in ("_BLOCK_BYTES", 8), ("_BLOCKS_SAMPLED", 2), ("_CHECKED_BYTES", 64):
        monkeypatch.setattr(f"heedful.preprocessing.storage.checksums.{name}", size)
    monkeypatch.setattr("heedful.preprocessing.storage.spool.CHUNK_CHARACTERS", 4_000)
    path, random = prepared(stage, input=inputs[stage]).path, Random(0)

    def read(rows):
        split = PreparedFolder.open(path).train
        return [
            split.ragged(field.name, rows)[0].tolist()
            if pa.types.is_list(field.type)
            else split.values(field.name, rows)
            for field in split.schema
        ]

    file = path / "train/data-00000-of-00001.arrow"
    whole, rows = file.read_bytes(), np.arange(len(PreparedFolder.open(path).train))
    sound, refused = read(rows), 0
    for at in random.sample(range(len(whole)), 40):
        file.write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        try:
            assert read(rows) == sound
        except InputError as error:
            refused += "is damaged" in str(error)
    assert refused >= 38  # a record's own bytes, and nearly all between them

    # A folder with no sums of blocks, as earlier ones are, is checked whole when it is opened.
    manifest = json.loads((path / "manifest.json").read_text())
    for name in [name for name in manifest["file_sizes"] if name.endswith(".sums")]:
        del manifest["file_sizes"][name]
        (path / name).unlink()
    (path / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(InputError, match="is damaged"):
        PreparedFolder.open(path)
