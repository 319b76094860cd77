import re
from pathlib import Path

from heedful.pipeline import networks

FOR_OPS = re.compile(r"numpy|autocast|autograd|\.is_(cpu|cuda)|device\.type|\.(cpu|cuda)\(")


def test_what_exists_for_speed_stays_out_of_the_networks():
    files = [*Path(networks.__file__).parent.rglob("*.py")]
    assert len(files) > 10
    assert [file.name for file in files if FOR_OPS.search(file.read_text("utf-8"))] == []
