import io
import os
import shutil
import tempfile
from pathlib import Path

import openpyxl
import pytest

from heedful.pipeline.commands.main import main
from heedful.pipeline.commands.output.files import writing


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in.txt").write_text("the dog\nmy cat\n")


@pytest.fixture(params=["translate", "predict"])
def command(request, trained, tuned):
    run = trained("gru") if request.param == "translate" else tuned("classification")
    return request.param, f"checkpoint={shutil.copytree(run / 'model', 'model')}"


def test_no_path_link_or_redirection_makes_the_input_the_output(heedful, command, monkeypatch):
    Path("soft").symlink_to("in.txt")
    os.link("in.txt", "hard")
    for output in "./in.txt", "soft", "hard":
        assert "replace the input" in heedful.refuses(*command, "input=*.txt", f"output={output}")
    assert "of the model" in heedful.refuses(*command, "input=in.txt", "output=model/config.json")
    with Path("in.txt").open() as source, Path("in.txt").open("a") as appended:
        monkeypatch.setattr("sys.stdin", source)
        assert "replace the input" in heedful.refuses(*command, "output=in.txt")
        monkeypatch.setattr("sys.stdout", appended)
        assert main([*command, "input=in.txt"]) == 2
    assert Path("in.txt").read_text() == "the dog\nmy cat\n"


def test_a_sheet_protects_its_workbook(heedful, tuned):
    openpyxl.Workbook().save("b.xlsx")
    arguments = f"checkpoint={tuned('classification')}", "input=b.xlsx#Sheet", "output=b.xlsx"
    assert "replace the input" in heedful.refuses("predict", *arguments)


def test_any_number_of_lines_may_be_read_at_once(heedful, command):
    assert heedful(*command, "input=in.txt", f"lines_at_once={10**20}").count("\n") == 2


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("verb", ["inspect", "--help"])
def test_a_full_disk_behind_standard_output_is_a_message(pair_data, monkeypatch, capsys, verb):
    with Path("/dev/full").open("w") as full, monkeypatch.context() as patch:
        patch.setattr("sys.stdout", full)
        assert main([verb, f"data={pair_data}"]) == 2
    assert "No space left" in capsys.readouterr().err


@pytest.mark.skipif(not os.access("/dev/shm", os.W_OK), reason="needs /dev/shm")
def test_a_file_under_dev_is_replaced_and_an_open_one_is_written_on():
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder, Path("log").open("w") as log:
        for output in [f"{folder}/out", f"/dev/fd/{log.fileno()}"] * 2:
            with writing(output) as out:
                out.write("a")
        assert (Path(folder, "out").read_text(), Path("log").read_text()) == ("a", "aa")


def test_a_link_that_the_user_names_stands_for_its_file():
    Path("latest").symlink_to("in.txt")
    with writing("latest") as out:
        out.write("a")
    assert Path("latest").is_symlink() and Path("in.txt").read_text() == "a"


def test_pictures_replace_earlier_pictures_and_nothing_else(heedful, trained, monkeypatch):
    command = "translate", f"checkpoint={trained('gru')}", "attention=maps"
    heedful(*command, "input=in.txt")
    Path("maps/2.png").write_bytes(b"a photo")
    Path("maps/7.json").write_text("{}")
    first = Path("maps/1.json").read_bytes()
    Path("in.txt").write_text("an owl\nmy cow\n")
    assert "holds '2.png'" in heedful.refuses(*command, "input=in.txt")
    assert Path("maps/1.json").read_bytes() == first

    class Typing(io.BytesIO):
        def readline(self, *_):
            line = super().readline()
            assert line or Path("maps/1.json").read_bytes() != first
            return line

        read = read1 = readline

    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(Typing(b"an owl\n")))
    heedful(*command, "lines_at_once=1")
    assert {file.name for file in Path("maps").iterdir()} == {"1.json", "1.png", "2.png", "7.json"}
    assert Path("maps/2.png").read_bytes() == b"a photo"
