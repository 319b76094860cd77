import itertools
import os
import shutil
import signal
from pathlib import Path

import pytest

from heedful.preprocessing.errors import InputError
from heedful.preprocessing.storage.writing import replacing, replacing_folder, write_text

EARLIER = {"index": "old", "a": "old", "part/b": "old", "gone/c": "old"}
NEW = {"index": "new", "a": "new", "part/b": "new", "more/d": "new"}
THEIRS = {"notes": "mine", "part/notes": "mine"}


def fill(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def content(folder):
    return {str(f.relative_to(folder)): f.read_text() for f in folder.rglob("*") if f.is_file()}


def replace(out, files=NEW, ours=EARLIER):
    with replacing_folder(out, lambda _: ours, last="index") as new:
        fill(new.path, files)


def test_a_file_keeps_its_permissions(tmp_path):
    fill(tmp_path, {"a": "old"}).joinpath("a").chmod(0o600)
    write_text(tmp_path / "a", "new")
    assert (tmp_path / "a").stat().st_mode & 0o777 == 0o600
    replace(tmp_path)
    assert (tmp_path / "a").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("link", ["a", ".a.partial", ".a.partial/lock"])
def test_no_link_is_written_through(tmp_path, link):
    fill(tmp_path, {"victim": "mine"}).joinpath("out", link).parent.mkdir(parents=True)
    (tmp_path / "out" / link).symlink_to(tmp_path / "victim")
    write_text(tmp_path / "out/a", "new")
    assert content(tmp_path) == {"victim": "mine", "out/a": "new"}


def test_a_linked_folder_is_neither_written_nor_cleared(tmp_path):
    fill(tmp_path, {"victim/b": "mine", "out/index": "old"})
    (tmp_path / "out/part").symlink_to(tmp_path / "victim")
    for ours in EARLIER, ["index"]:
        with pytest.raises(InputError, match=r"holds 'part' \(a link\)"):
            replace(tmp_path / "out", ours=ours)
    assert content(tmp_path) == {"victim/b": "mine", "out/index": "old"}


def test_the_second_of_two_writers_is_refused(tmp_path):
    with replacing(tmp_path / "file") as partial:
        partial.write_text("first")
        with pytest.raises(InputError, match="Another command is writing"):
            write_text(tmp_path / "file", "second")
    for _ in "new", "existing":
        with replacing_folder(tmp_path / "out", lambda _: ["a"]) as new:
            fill(new.path, {"a": "first"})
            with pytest.raises(InputError, match="Another command is writing"):
                replace(tmp_path / "out")
    assert content(tmp_path) == {"file": "first", "out/a": "first"}


def test_only_our_files_go_and_the_folder_itself_stays(tmp_path, monkeypatch):
    monkeypatch.chdir(fill(tmp_path, EARLIER | THEIRS))
    replace(Path())
    assert content(Path()) == NEW | THEIRS
    assert {child.name for child in Path().iterdir()} == {"index", "a", "part", "more", "notes"}


def test_a_file_that_comes_meanwhile_stays(tmp_path):
    with replacing_folder(tmp_path / "free", lambda _: NEW) as new:
        fill(new.path, NEW)
        fill(tmp_path / "free", THEIRS)
    assert content(tmp_path / "free") == NEW | THEIRS
    taken = replacing_folder(tmp_path / "taken", lambda _: NEW)
    with pytest.raises(InputError, match="holds 'a'"), taken as new:
        fill(new.path, NEW)
        fill(tmp_path / "taken", {"a": "mine"})
    assert content(tmp_path / "taken") == {"a": "mine"}


def test_a_stop_at_any_rename_leaves_one_whole_result(tmp_path, monkeypatch):
    """A copy of the folder at that moment is what a kill would leave."""
    move, outcomes = Path.replace, []
    for stop in range(len(EARLIER) + len(NEW)):
        out, killed = fill(tmp_path / f"out{stop}", EARLIER | THEIRS), tmp_path / f"killed{stop}"
        calls = itertools.count()

        def stopping(source, target, stop=stop, out=out, killed=killed, calls=calls):
            if next(calls) == stop:
                shutil.copytree(out, killed)
                raise OSError("stopped")
            return move(source, target)

        with monkeypatch.context() as patch, pytest.raises(InputError, match="stopped"):
            patch.setattr(Path, "replace", stopping)
            replace(out)
        assert (killed / "index").exists() == (stop == 0)
        with pytest.raises(KeyboardInterrupt), replacing_folder(killed, lambda _: []):
            raise KeyboardInterrupt
        assert content(killed) == content(out)
        outcomes.append(content(out))
    assert outcomes == [EARLIER | THEIRS] * len(EARLIER) + [NEW | THEIRS] * len(NEW)


def test_sigterm_cleans_up_and_the_handler_is_put_back(tmp_path):
    fill(tmp_path, EARLIER)
    for writer in replacing(tmp_path / "a"), replacing_folder(tmp_path, lambda _: EARLIER):
        with pytest.raises(SystemExit, match="143"), writer:
            os.kill(os.getpid(), signal.SIGTERM)
    assert content(tmp_path) == EARLIER and not list(tmp_path.glob(".*"))
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
