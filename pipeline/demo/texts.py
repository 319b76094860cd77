"""The demo's input files, which need no network."""

import re
from itertools import islice
from pathlib import Path
from pydoc_data.topics import topics

from heedful.pipeline.demo.grammar import pairs
from heedful.preprocessing.storage.writing import write_text

SIZES = {"test": 100, "valid": 100, "train": 4_000}


def write_texts(folder: Path) -> None:
    """synthetic.{train,valid,test}.{en,de}, and Python's own reference as python-topics.txt."""
    made = pairs(seed=0)
    for split, size in SIZES.items():
        for language, lines in zip(
            ("en", "de"), zip(*islice(made, size), strict=True), strict=True
        ):
            write_text(folder / f"synthetic.{split}.{language}", "\n".join(lines) + "\n")
    seen: set[str] = set()  # topics quote each other
    documents = []
    for topic in topics.values():
        paragraphs = [" ".join(part.split()) for part in re.split(r"\n\s*\n", topic)]
        prose = [text for text in paragraphs if text.endswith(".") and text not in seen]
        seen.update(prose)
        if prose:
            documents.append("\n".join(prose) + "\n")
    write_text(folder / "python-topics.txt", "\n".join(documents))
