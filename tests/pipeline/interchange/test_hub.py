"""The Hub's real client, against a server on the loopback that answers as the Hub does."""

import hashlib
import json
import re
import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import unquote

import pytest
from huggingface_hub import constants

from heedful.pipeline.inference.translator import Translator
from heedful.pipeline.interchange.folder import load_model, save_model
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.readers.files import find_files
from heedful.preprocessing.tokenization.importing import import_vocabularies

FILE = re.compile(r"/(?:datasets/)?(\w+/\w+)/resolve/([^/]+)/(.+)")
LISTING = re.compile(r"/api/datasets/(\w+/\w+)/(revision|tree)/([^/?]+)")
ENTRIES = "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\nhello\nHello\n"
UNCASED = {"vocab.txt": ENTRIES, "tokenizer_config.json": '{"do_lower_case": true}'}


class Hub(HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Answer)
        self.revisions, self.faults, self.asked = {}, {}, []
        self.is_mirror, self.after_download = False, lambda: None

    def push(self, name, files, revision="main"):
        if isinstance(files, Path):
            files = {file.name: file.read_bytes() for file in files.iterdir()}
        files = {k: v.encode() if isinstance(v, str) else v for k, v in files.items()}
        commit = f"{len(self.revisions):040}"
        self.revisions[name, revision] = self.revisions[name, commit] = commit, files


class Answer(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, file, listing = self.server, FILE.match(self.path), LISTING.match(self.path)
        if not (file or listing):
            return self.send(404)
        name, revision, path = file.groups() if file else listing.group(1, 3, 2)
        hub.asked.append(name)
        if (fault := hub.faults.get(path)) and fault != "cut":
            return self.send(*fault)
        if name not in dict(hub.revisions.keys()):
            return self.send(401, "RepoNotFound")
        if (name, unquote(revision)) not in hub.revisions:
            return self.send(404, "RevisionNotFound")
        commit, files = hub.revisions[name, unquote(revision)]
        if listing:
            tree = [{"type": "file", "path": each, "size": 1, "oid": each} for each in files]
            info = {"id": name, "sha": commit, "siblings": [{"rfilename": each} for each in files]}
            answer = tree if path == "tree" else info
            return self.send(200, body=json.dumps(answer).encode())
        if path not in files:
            return self.send(404, None if hub.is_mirror else "EntryNotFound", commit)
        self.send(200, None, commit, files[path], cut=bool(fault))
        return hub.after_download() if self.command == "GET" else None

    do_HEAD = do_GET

    def send(self, status, code=None, commit=None, body=b"", cut=False):
        self.send_response(status)
        headers = {"X-Error-Code": code, "X-Error-Message": code and f"Sorry: {code}"}
        headers |= {"X-Repo-Commit": commit, "ETag": hashlib.sha1(body).hexdigest()}
        for key, value in (headers | {"Content-Length": str(len(body))}).items():
            if value:
                self.send_header(key, value)
        self.end_headers()
        if self.command == "GET" and not cut:
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with Hub() as server:
        url = f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, url)
        settings = {"ENDPOINT": url, "HUGGINGFACE_CO_URL_TEMPLATE": template}
        settings |= {"HF_HUB_OFFLINE": False, "HF_HUB_CACHE": str(tmp_path / "cache")}
        settings |= {"HF_HUB_DISABLE_IMPLICIT_TOKEN": True, "HF_HUB_DISABLE_TELEMETRY": True}
        for name, value in settings.items():
            monkeypatch.setattr(constants, name, value)
        for module in "utils._http", "file_download":  # between its retries
            monkeypatch.setattr(f"huggingface_hub.{module}.time", SimpleNamespace(sleep=float))
        monkeypatch.chdir(tmp_path)
        threading.Thread(target=server.serve_forever, args=(0.005,)).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("is_mirror", [False, True])
def test_a_name_is_fetched_from_the_hub_and_a_wrong_path_is_not(hub, their_bert, is_mirror):
    _, folder = their_bert("BertForTokenClassification")
    hub.push("owner/tagger", folder)
    hub.is_mirror = is_mirror
    assert load_model("owner/tagger").info["labels"] == ["LABEL_0", "LABEL_1"]
    for name in ("owner/other", f"{folder.name}/typo"):
        with pytest.raises(InputError, match=f"no run folder or model folder at '{name}'"):
            load_model(name)
    assert set(hub.asked) == {"owner/tagger", "owner/other"}

    Path("owner").mkdir()
    with pytest.raises(InputError, match="write hf://owner/tagger"):
        load_model("owner/tagger")
    assert load_model("hf://owner/tagger").task == "tagging"


@pytest.mark.parametrize("fault", [(429,), (503,), (403,), "cut"], ids=str)
def test_a_failed_request_is_not_a_missing_file(hub, fault):
    hub.push("owner/bert", UNCASED)
    hub.faults["tokenizer_config.json"] = fault
    reason = "RemoteProtocolError" if fault == "cut" else fault[0]
    with pytest.raises(InputError, match=f"Cannot fetch tokenizer_config.json .*{reason}"):
        import_vocabularies("owner/bert")
    hub.faults.clear()
    assert import_vocabularies("owner/bert")[0].encode(["Hello"]) == [[5]]


@pytest.mark.parametrize(
    "name, fault, reason",
    [
        ("owner/bert", (403, "GatedRepo"), "gated. Accept its licence.*Sorry: GatedRepo"),
        ("owner/bret", None, "Check its spelling. If it is private, log in"),
        ("owner/bret", (404, "RepoNotFound"), "Check its spelling"),
        ("owner/bert@v2", None, "revision was not found"),
    ],
)
def test_a_refusal_gives_the_hubs_reason(hub, name, fault, reason):
    hub.push("owner/bert", UNCASED)
    hub.faults = dict.fromkeys(["config.json", "tokenizer.json", "revision"], fault)
    for load in (
        load_model,
        import_vocabularies,
        lambda _: find_files(f"hf://datasets/{name}/a.txt"),
    ):
        with pytest.raises(InputError, match=reason):
            load(name)


def test_all_files_come_from_one_commit(hub):
    cased = UNCASED | {"tokenizer_config.json": '{"do_lower_case": false}'}
    hub.push("owner/bert", UNCASED)
    hub.after_download = lambda: hub.push("owner/bert", cased)
    assert import_vocabularies("owner/bert")[0].lowercase
    assert not import_vocabularies("owner/bert")[0].lowercase
    hub.push("owner/bert", UNCASED | {f"big/{k}": v for k, v in cased.items()}, "refs/pr/1")
    for name in "owner/bert@refs/pr/1", "owner/bert@refs%2Fpr%2F1", f"owner/bert@{0:040}":
        assert import_vocabularies(name)[0].lowercase
    for name in "owner/bert/big@refs/pr/1", "hf://owner/bert@refs/pr/1/big":
        assert not import_vocabularies(name)[0].lowercase


def test_the_cache_serves_while_the_hub_is_down_or_may_not_be_asked(
    hub, monkeypatch, caplog, tmp_path
):
    hub.push("owner/bert", UNCASED)
    expected = import_vocabularies("owner/bert")[0].fingerprint
    hub.faults = dict.fromkeys([*UNCASED, "tokenizer.json", "added_tokens.json"], (503,))
    assert import_vocabularies("owner/bert")[0].fingerprint == expected
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert import_vocabularies("owner/bert")[0].fingerprint == expected
    assert "HF_HUB_OFFLINE" not in caplog.text
    shutil.rmtree(tmp_path / "cache/models--owner--bert/.no_exist")  # as after `hf download`
    assert import_vocabularies("owner/bert")[0].fingerprint == expected
    assert "the cache has no added_tokens.json" in caplog.text
    for load, name in (load_model, "owner/bert"), (find_files, "hf://datasets/owner/pairs/a"):
        with pytest.raises(InputError, match="HF_HUB_OFFLINE is set"):
            load(name)


def test_our_own_model_folder_loads_from_the_hub(hub, trained):
    model = load_model(trained("gru"))
    model.target_vocabulary = import_vocabularies(trained("gru"))[0]  # so it has a file of its own
    save_model(model, Path("saved"))
    hub.push("me/en_de", Path("saved"), "v1")
    ours, fetched = (Translator.load(each) for each in (trained("gru"), "me/en_de@v1"))
    assert fetched.translate(["My cat."]) == ours.translate(["My cat."])
    assert len(import_vocabularies("me/en_de@v1")) == 2


@pytest.mark.parametrize(
    "revision", ["refs/convert/parquet", "refs%2Fconvert%2Fparquet", "~parquet"]
)
def test_an_address_gives_the_files_that_the_same_glob_would(hub, revision):
    wanted = ["data/a/b/train-2.tsv", "data/a/train-1.tsv", "data/train-0.tsv"]
    files = {name: name for name in [*wanted, "data/pretrain-0.tsv"]}
    hub.push("owner/pairs", files, "refs/convert/parquet")
    address = f"hf://datasets/owner/pairs@{revision}/data/"
    assert [file.read_text() for file in find_files(f"{address}**/train-*.tsv")] == wanted
    hub.faults["data/pretrain-0.tsv"] = "cut"
    with pytest.raises(InputError, match=r"Cannot fetch .*RemoteProtocolError"):
        find_files(f"{address}pre*")


def test_a_partly_cached_data_set_is_refused_while_the_hub_is_down(hub):
    hub.push("owner/pairs", {"a.tsv": "a", "b.tsv": "b"}, "v1")
    find_files("hf://datasets/owner/pairs@v1/a.tsv")
    hub.faults = dict.fromkeys(["v1", "revision", "b.tsv"], 503)
    with pytest.raises(InputError, match="Cannot fetch"):
        find_files("hf://datasets/owner/pairs@v1/*.tsv")
