"""Our speed beside the peers', on the GPU if one is visible, and else on one CPU thread.

    python benchmarks/speed DATA WORK ROW [ROW ...] [--eole VENV] [--joeynmt VENV]

DATA holds multi30k/, wikipedia-en/ and sst2/, and WORK is a scratch folder. The sides take turns,
and each row prints one JSON object. A row with no peer installed gets a padded torch.nn baseline.
docs/performance.md has the method and the peers' installation.
"""

import argparse
import json
from functools import partial
from pathlib import Path

import pretraining
import quality
import to_30_bleu
import torch
import translation
from timing import ON_GPU, WARM_UP

ROWS = {
    **{model: partial(translation.train, model=model) for model in translation.MODELS},
    **{f"train_{model}": partial(quality.train, model=model) for model in quality.EPOCHS},
    **{
        f"graphs_{model}": partial(translation.against_eager, model=model)
        for model in ("transformer_tiny", "gru")
    },
    "half_precision": quality.half_precision,
    "search": translation.search,
    "to_30_bleu": to_30_bleu.compare,
    **{
        f"{model}_{length}": partial(pretraining.train, model=model, length=length)
        for model in pretraining.SIZES
        for length in (128, 512)
    },
}


def absolute(path: str) -> Path:
    return Path(path).absolute()


parser = argparse.ArgumentParser(
    description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
)
parser.add_argument("data", type=absolute)
parser.add_argument("work", type=absolute)
parser.add_argument("rows", nargs="+", choices=ROWS)
parser.add_argument("--eole", type=absolute, help="its virtual environment")
parser.add_argument("--joeynmt", type=absolute, help="its virtual environment")
parser.add_argument(
    "--model", type=absolute, help="for search; by default train_transformer_tiny's"
)
parser.add_argument("--rounds", type=int, default=3)
parser.add_argument("--steps", type=int, help="of each side in a round")
parser.add_argument("--small", action="store_true", help="sizes that only show that a row works")
parser.add_argument("--adamw", action="store_true", help="also time us with the peers' optimizer")
parser.add_argument("--earlier", type=absolute, help="also time this checkout of heedful")
parser.add_argument("--no-peers", action="store_true", help="time only the sides that are named")
parser.add_argument("--set", nargs="+", default=[], help="further settings of our training")
parser.add_argument("--compile", action="store_true", help="also time transformers compiled")
parser.add_argument("--epochs", nargs="*", type=float, default=[1.25], help="ours, in to_30_bleu")
parser.add_argument(
    "--trials",
    nargs="*",
    default=["2,32,0.002,0.3,0.04"],
    help="Eole's: EPOCHS,PAIRS,LR,WARMUP,STD",
)
options = parser.parse_args()
options.steps = options.steps or WARM_UP + (1 if options.small else 40 if ON_GPU else 10)
options.work.mkdir(parents=True, exist_ok=True)
torch.set_num_threads(1)
for row in options.rows:
    print(json.dumps({"row": row} | ROWS[row](options)), flush=True)
