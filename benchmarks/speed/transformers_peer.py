"""Train transformers' BertForPreTraining on our batches, and print a mark after each step.

    python transformers_peer.py BATCHES LAYERS WIDTH [compile]

A bare loop over ready batches, so it is spared the Trainer, data loading and masking.
"""

import sys

import torch
from transformers import BertConfig, BertForPreTraining

if __name__ == "__main__":
    file, layers, width = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
    vocab_size, steps = torch.load(file, weights_only=True)
    config = BertConfig(
        vocab_size=vocab_size,
        hidden_size=width,
        num_hidden_layers=layers,
        num_attention_heads=width // 64,
        intermediate_size=4 * width,
        attn_implementation="sdpa",
    )
    torch.set_flush_denormal(True)
    network = BertForPreTraining(config).train()
    optimizer = torch.optim.AdamW(network.parameters(), 1e-4, fused=True)
    forward = torch.compile(network, dynamic=False) if sys.argv[4:] == ["compile"] else network
    for tokens, batches in steps:
        for batch in batches:
            (forward(**batch).loss / len(batches)).backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0, foreach=True)
        optimizer.step()
        optimizer.zero_grad()
        print(f"mark {tokens}", flush=True)
