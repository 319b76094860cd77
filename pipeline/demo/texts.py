"""The demo's input files, which need no network."""

import re
from itertools import islice
from pydoc_data.topics import topics

from heedful.pipeline.demo.grammar import pairs

SHOWN = 3  # of the test sentences
SIZES = {"test": 100, "valid": 100, "train": 4_000}


def texts() -> dict[str, str]:
    """By file name: synthetic pairs, one of them to draw, and Python's own reference."""
    made, files = pairs(seed=0), {}
    for split, size in SIZES.items():
        for language, lines in zip(
            ("en", "de"), zip(*islice(made, size), strict=True), strict=True
        ):
            files[f"synthetic.{split}.{language}"] = "\n".join(lines) + "\n"
    files["example.en"] = max(files["synthetic.test.en"].splitlines()[:SHOWN], key=len) + "\n"
    seen: set[str] = set()  # topics quote each other
    documents = []
    for topic in topics.values():
        paragraphs = [" ".join(part.split()) for part in re.split(r"\n\s*\n", topic)]
        prose = [text for text in paragraphs if text.endswith(".") and text not in seen]
        seen.update(prose)
        if prose:
            documents.append("\n".join(prose) + "\n")
    return files | {"python-topics.txt": "\n".join(documents)}
