"""Eole's configuration for our models. It reads text that our vocabulary has split already."""

import re
from pathlib import Path
from typing import Any

import yaml
from safetensors.torch import load_file, save_file
from timing import ON_GPU, Side, run

STEP = re.compile(r"Step .* bsz: +\d+/ *(?P<tokens>\d+)/")
TIED = {"share_embeddings": True, "share_decoder_embeddings": True}
MODELS = {
    "transformer": TIED
    | {
        "architecture": "transformer",
        "layers": 4,
        "hidden_size": 128,
        "heads": 4,
        "transformer_ff": 256,
        "add_qkvbias": True,
        "add_final_linear_bias": True,
        "add_ffnbias": True,
        "embeddings": {"word_vec_size": 128, "position_encoding_type": "SinusoidalInterleaved"},
    },
    "gru": TIED
    | {
        "architecture": "rnn",
        "layers": 1,
        "hidden_size": 256,
        "encoder": {"rnn_type": "GRU"},
        "decoder": {"rnn_type": "GRU", "global_attention": "mlp"},
        "embeddings": {"word_vec_size": 256},
    },
}
BASE = {"layers": 6, "hidden_size": 512, "heads": 8, "transformer_ff": 2_048}
BASE |= {"embeddings": MODELS["transformer"]["embeddings"] | {"word_vec_size": 512}}
MODELS["base"] = MODELS["transformer"] | BASE
RENAMED = {  # from our names of weights to Eole's, in this order
    r"^(en|de)coder\.": r"\1coder.transformer_layers.",
    r"coder_norm": "coder.layer_norm",
    r"around_attention\.norm": "input_layernorm",
    r"around_cross\.norm": "precontext_layernorm",
    r"around_feed_forward\.norm": "post_attention_layernorm",
    r"\.attention\.": ".self_attn.",
    r"\.cross_attention\.": ".context_attn.",
    r"\.query\.": ".linear_query.",
    r"\.(key|value)\.": r".linear_\1s.",
    r"\.output\.": ".final_linear.",
    r"feed_forward\.expand": "mlp.gate_up_proj",
    r"feed_forward\.contract": "mlp.down_proj",
    r"embeddings\.output_bias": "generator.bias",
    r"embeddings\.target": "src_emb.embeddings",
}


def training(environment: Path, work: Path, model: str, name: str, **settings: Any) -> Side:
    config = {
        "data": {"train": {"path_src": f"{work}/train.en", "path_tgt": f"{work}/train.de"}},
        "src_vocab": f"{work}/words.txt",
        "share_vocab": True,
        "vocab_size_multiple": 1,
        "report_every": 1,
        "seed": 1,
        "model": MODELS[model],
        "training": {
            "model_path": f"{work}/{name}",
            "optim": "adamw",
            "adam_beta2": 0.98,
            "learning_rate": 0.001,
            "max_grad_norm": 1,
            "dropout": [0.1],
            "attention_dropout": [0.0],
            "label_smoothing": 0.1,
            "normalization": "tokens",
            "param_init_method": "xavier_uniform",
            "bucket_size": 29_000,
            "num_workers": 2 if ON_GPU else 0,
            "compute_dtype": "bf16" if ON_GPU else "fp32",
            "gpu_ranks": [0] if ON_GPU else [],
            "self_attn_backend": "pytorch",
            "log_attention_entropy": False,
        }
        | settings,
    }
    (file := work / f"{name}.yaml").write_text(yaml.safe_dump(config))
    batches = config["training"].get("accum_count", [1])[0]
    command = [environment / "bin/eole", "train", "-config", file]
    return Side(command, STEP, lambda step: int(step["tokens"]) * batches)


def with_our_weights(environment: Path, work: Path, model: Path) -> Path:
    """A model folder of Eole's that holds our trained transformer_tiny."""
    run(training(environment, work, "transformer", "copy", train_steps=1, batch_size=2).command)
    file = (work / "copy/model.00.safetensors").resolve()
    theirs = load_file(file)
    for name, weight in load_file(model / "model.safetensors").items():
        for ours, replacement in RENAMED.items():
            name = re.sub(ours, replacement, name)
        theirs[name].copy_(weight)
    save_file({name: weight.clone() for name, weight in theirs.items()}, file)
    return work / "copy"
