"""A task is five new files and no edit: toy_task/ holds them where they belong."""

import json
import shutil
import subprocess
from pathlib import Path

import heedful as public

SCRIPT = """
import sys
from heedful.pipeline.commands.main import main
sys.exit(any(main(command.split()) for command in sys.argv[1:]))
"""


def test_five_files_make_a_task_that_every_command_knows(trained, forked_python, tmp_path):
    toy = Path(__file__).with_name("toy_task")
    package = shutil.copytree(Path(public.__file__).parent, tmp_path / "heedful")
    added = [file.relative_to(toy) for file in toy.rglob("*.*") if file.suffix != ".pyc"]
    assert len(added) == 5 and not any((package / file).exists() for file in added)
    shutil.copytree(toy, package, dirs_exist_ok=True)
    rows = "".join(f"{'the dog ' * n}sees\t{n}\n" for n in (1, 3) * 8)
    (tmp_path / "train.tsv").write_text(f"text\tcount\n{rows}")
    (tmp_path / "test.tsv").write_text(f"text\tdogs\n{rows}")
    bert, quickly = trained("bert"), "trainer.max_steps=60 optimizer.lr=0.01 model.dropout=0"
    commands = [
        f"prepare task=counting input=train.tsv valid_input=train.tsv vocabulary={bert} out=data",
        f"train data=data init={bert} out=run trainer.accelerator=cpu {quickly}",
        "predict checkpoint=run input=test.tsv output=counts.jsonl",
        "export checkpoint=run format=huggingface out=exported",
        "evaluate checkpoint=run input=test.tsv count_column=dogs",
    ]
    (tmp_path / "script.py").write_text(SCRIPT)
    done = subprocess.run(
        [forked_python, "script.py", *commands], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "with a new counting head" in done.stderr
    assert json.loads(done.stdout.splitlines()[-1])["accuracy"] == 100
    assert (tmp_path / "counts.jsonl").read_text().startswith('{"count": 1}\n{"count": 3}\n')
