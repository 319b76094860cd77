import io
import logging
import os
import pty
import shutil
import signal
import tempfile
from pathlib import Path

import openpyxl
import pytest

from heedful.pipeline.commands.main import main
from heedful.pipeline.commands.output.files import writing
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.utils import progress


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


def test_a_file_that_exists_is_replaced_only_when_asked(heedful, command):
    Path("out").touch()  # as mktemp leaves it
    heedful(*command, "input=in.txt", "output=out")
    results = Path("out").read_text()
    Path("out").write_text("references")
    no_work = "checkpoint=missing", "input=in.txt", "output=out"
    assert "output=out exists" in heedful.refuses(command[0], *no_work)
    assert Path("out").read_text() == "references"
    heedful(*command, "input=in.txt", "output=out", "overwrite=true")
    assert Path("out").read_text() == results != ""


@pytest.mark.parametrize("setting", ["output", "report"])
def test_evaluate_replaces_no_file_unasked_and_never_a_checkpoint(heedful, setting):
    Path("run/checkpoints").mkdir(parents=True)
    Path("run/checkpoints/last.ckpt").write_text("weights")
    command = "evaluate", "target=in.txt", f"{setting}=run/checkpoints/last.ckpt"
    assert "add overwrite=true" in heedful.refuses(*command, "hypotheses=in.txt")
    assert "of the model" in heedful.refuses(*command, "checkpoint=run", "overwrite=true")


def test_a_file_that_appears_during_the_work_stays():
    with pytest.raises(InputError, match="out exists"), writing("out") as out:
        out.write("ours")
        Path("out").write_text("theirs")
    assert Path("out").read_text() == "theirs"


def run_doing(action, monkeypatch):
    """A command that does this while it writes a file. Gives its status, and the files."""

    def run(line):
        with writing("out") as out:
            action()
            out.write("result")

    monkeypatch.setattr("heedful.pipeline.commands.inspect.run", run)
    return main(["inspect"]), {file.name for file in Path().iterdir()} - {"in.txt"}


@pytest.mark.parametrize("open_pair", [os.pipe, pty.openpty])
@pytest.mark.parametrize("interrupted", [False, True])
def test_a_lost_log_costs_no_result_and_no_status(open_pair, interrupted, monkeypatch):
    theirs, ours = open_pair()

    def work():
        for step in progress.track(range(2), "Working"):
            if step == 0:
                os.close(theirs)
            logging.getLogger("heedful").warning("Nobody reads this.")
        if interrupted:
            raise KeyboardInterrupt

    with os.fdopen(ours, "w", buffering=1) as log, monkeypatch.context() as patch:
        patch.setattr("sys.stderr", log)
        assert run_doing(work, patch) == ((130, set()) if interrupted else (0, {"out"}))


@pytest.mark.parametrize(
    ("handler", "expected"), [(signal.SIG_DFL, (129, set())), (signal.SIG_IGN, (0, {"out"}))]
)
def test_a_hang_up_cleans_up_unless_under_nohup(handler, expected, monkeypatch):
    earlier = signal.signal(signal.SIGHUP, handler)
    try:
        assert run_doing(lambda: signal.raise_signal(signal.SIGHUP), monkeypatch) == expected
        assert signal.getsignal(signal.SIGHUP) == handler
    finally:
        signal.signal(signal.SIGHUP, earlier)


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
            with writing(output, overwrite=output.endswith("out")) as out:
                out.write("a")
        assert (Path(folder, "out").read_text(), Path("log").read_text()) == ("a", "aa")


def test_a_link_that_the_user_names_stands_for_its_file():
    Path("latest").symlink_to("in.txt")
    with writing("latest", overwrite=True) as out:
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
