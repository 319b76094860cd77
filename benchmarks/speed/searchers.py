"""Translate a file with beam 5, and print a mark before and after.

    python searchers.py heedful|recorded|ctranslate2|eole MODEL INPUT OUTPUT BATCH

It imports only the side that it runs, since Eole has an environment of its own. The peers get and
give split text, so only ours spends time on the tokenizer.
"""

import sys
from collections.abc import Callable
from pathlib import Path

Translate = Callable[[list[str]], list[str]]


def heedful(model: str, _: int) -> Translate:
    from heedful import Translator

    return Translator.load(model).translate


def recorded(model: str, _: int) -> Translate:
    from heedful import Translator

    return Translator.load(model, cuda_graphs=True).translate


def ctranslate2(model: str, batch: int) -> Translate:
    from ctranslate2 import Translator

    translator = Translator(model, "auto", compute_type="float32", intra_threads=1)

    def translate(lines: list[str]) -> list[str]:
        sources = [line.split(" ") for line in lines]
        found = translator.translate_batch(sources, beam_size=5, max_batch_size=batch)
        return [" ".join(each.hypotheses[0]) for each in found]

    return translate


def eole(model: str, batch: int) -> Translate:
    import torch
    from eole.config.run import PredictConfig
    from eole.inference_engine import InferenceEnginePY

    settings = {"beam_size": 5, "batch_size": batch, "self_attn_backend": "pytorch"}
    if torch.cuda.is_available():
        settings |= {"world_size": 1, "gpu_ranks": [0]}
    engine = InferenceEnginePY(PredictConfig(model_path=model, src="", **settings))
    return lambda lines: [best[0] for best in engine.infer_list(lines)[2]]


if __name__ == "__main__":
    side, model, source, output, batch = sys.argv[1:]
    translate = globals()[side](model, int(batch))
    lines = Path(source).read_text(encoding="utf-8").splitlines()
    translate(lines[:50])
    print("mark 0", flush=True)
    translations = translate(lines)
    print(f"mark {len(lines)}", flush=True)
    Path(output).write_text("".join(f"{line}\n" for line in translations), encoding="utf-8")
