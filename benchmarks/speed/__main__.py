"""Our speed beside the peers', on one CPU thread in fp32.

    python benchmarks/speed DATA WORK ROW [ROW ...] --eole VENV --joeynmt VENV

DATA holds multi30k/ and wikipedia-en/, and WORK is a scratch folder. The sides take turns, and each
row prints one JSON object. docs/performance.md has the method and the peers' installation.
"""

import argparse
import json
from functools import partial
from pathlib import Path

import pretraining
import torch
import translation

ROWS = {
    **{model: partial(translation.train, model=model) for model in translation.MODELS},
    "search": translation.search,
    "to_30_bleu": translation.to_30_bleu,
    **{
        f"{model}_{length}": partial(pretraining.train, model=model, length=length)
        for model in pretraining.SIZES
        for length in (128, 512)
    },
}

parser = argparse.ArgumentParser(
    description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
)
parser.add_argument("data", type=Path)
parser.add_argument("work", type=Path)
parser.add_argument("rows", nargs="+", choices=ROWS)
parser.add_argument("--eole", type=Path, help="its virtual environment")
parser.add_argument("--joeynmt", type=Path, help="its virtual environment")
parser.add_argument("--model", type=Path, help="for search: multi30k_transformer's model folder")
parser.add_argument("--rounds", type=int, default=3)
parser.add_argument("--steps", type=int, default=12, help="of each side in a round")
parser.add_argument("--compile", action="store_true", help="also time transformers compiled")
parser.add_argument("--epochs", type=float, default=2, help="for to_30_bleu: of our run")
parser.add_argument("--eole-steps", type=int, default=1_300, help="for to_30_bleu: of Eole's run")
options = parser.parse_args()
options.work.mkdir(parents=True, exist_ok=True)
torch.set_num_threads(1)
for row in options.rows:
    print(json.dumps({"row": row} | ROWS[row](options)), flush=True)
