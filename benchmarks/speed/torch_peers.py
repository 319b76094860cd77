"""Train a padded, eager network on our batches, and print a mark after each step.

    python torch_peers.py BATCHES transformers|torch_bert|torch_transformer|torch_gru [compile]

A bare loop over ready batches, so it is spared the Trainer, data loading and masking. The torch_*
networks are what one writes with torch.nn alone, for a machine that has no other peer.
"""

import sys

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

DROPOUT, SMOOTHING = 0.1, 0.1


class Transformers(nn.Module):
    def __init__(self, vocab_size: int, layers: int, width: int) -> None:
        from transformers import BertConfig, BertForPreTraining

        super().__init__()
        config = BertConfig(
            vocab_size=vocab_size,
            hidden_size=width,
            num_hidden_layers=layers,
            num_attention_heads=width // 64,
            intermediate_size=4 * width,
            attn_implementation="sdpa",
        )
        self.network = BertForPreTraining(config)

    def forward(self, **batch: Tensor) -> Tensor:
        return self.network(**batch).loss


class TorchBert(nn.Module):
    def __init__(self, vocab_size: int, layers: int, width: int) -> None:
        super().__init__()
        self.words, self.positions, self.segments = (
            nn.Embedding(size, width) for size in (vocab_size, 512, 2)
        )
        nn.init.normal_(self.words.weight, std=0.02)
        self.norm = nn.Sequential(nn.LayerNorm(width), nn.Dropout(DROPOUT))
        layer = nn.TransformerEncoderLayer(
            width, width // 64, 4 * width, DROPOUT, "gelu", batch_first=True
        )
        self.encoder = nn.TransformerEncoder(layer, layers)
        self.transform = nn.Sequential(nn.Linear(width, width), nn.GELU(), nn.LayerNorm(width))
        self.pair = nn.Sequential(nn.Linear(width, width), nn.Tanh(), nn.Linear(width, 2))

    def forward(self, **batch: Tensor) -> Tensor:
        x = self.words(batch["input_ids"]) + self.segments(batch["token_type_ids"])
        x = self.norm(x + self.positions.weight[: x.size(1)])
        x = self.encoder(x, src_key_padding_mask=~batch["attention_mask"])
        words = cross_entropy(
            self.transform(x).flatten(0, 1) @ self.words.weight.T, batch["labels"].flatten()
        )
        return words + cross_entropy(self.pair(x[:, 0]), batch["next_sentence_label"])


class TorchTranslator(nn.Module):
    """Id 0 is padding."""

    def __init__(self, vocab_size: int, width: int) -> None:
        super().__init__()
        self.words, self.dropout = nn.Embedding(vocab_size, width), nn.Dropout(DROPOUT)
        nn.init.normal_(self.words.weight, std=width**-0.5)

    def forward(self, source: Tensor, target: Tensor) -> Tensor:
        logits = self.states(source, target[:, :-1]).flatten(0, 1) @ self.words.weight.T
        labels = target[:, 1:].flatten()
        return cross_entropy(logits, labels, ignore_index=0, label_smoothing=SMOOTHING)


class TorchTransformer(TorchTranslator):
    def __init__(self, vocab_size: int) -> None:
        super().__init__(vocab_size, 128)
        self.positions = nn.Parameter(torch.randn(256, 128), requires_grad=False)
        self.network = nn.Transformer(128, 4, 4, 4, 256, DROPOUT, batch_first=True, norm_first=True)

    def states(self, source: Tensor, target: Tensor) -> Tensor:
        x, y = (
            self.words(ids) * 128**0.5 + self.positions[: ids.size(1)] for ids in (source, target)
        )
        return self.network(
            *map(self.dropout, (x, y)),
            tgt_mask=nn.Transformer.generate_square_subsequent_mask(y.size(1), y.device),
            tgt_is_causal=True,
            src_key_padding_mask=source == 0,
            memory_key_padding_mask=source == 0,
        )


class TorchGru(TorchTranslator):
    """A bidirectional encoder, and Luong's concat attention with input feeding."""

    def __init__(self, vocab_size: int, width: int = 256) -> None:
        super().__init__(vocab_size, width)
        self.encoder = nn.GRU(width, width, batch_first=True, bidirectional=True)
        self.cell = nn.GRUCell(2 * width, width)
        self.bridge, self.key, self.query, self.output = (
            nn.Linear(n * width, width) for n in (2, 2, 1, 3)
        )
        self.score = nn.Linear(width, 1, bias=False)

    def states(self, source: Tensor, target: Tensor) -> Tensor:
        padding, embedded = source == 0, self.dropout(self.words(source))
        packed = pack_padded_sequence(embedded, (~padding).sum(1).cpu(), True, False)
        annotations, final = self.encoder(packed)
        annotations = pad_packed_sequence(annotations, batch_first=True)[0]
        keys, state = self.key(annotations), self.bridge(torch.cat([*final], -1)).tanh()
        outputs = [torch.zeros_like(state)]
        for word in self.dropout(self.words(target)).unbind(1):
            state = self.cell(torch.cat([word, outputs[-1]], -1), state)
            scores = self.score((keys + self.query(state)[:, None]).tanh())[:, :, 0]
            context = scores.masked_fill(padding, -torch.inf).softmax(1)[:, None] @ annotations
            outputs.append(self.output(self.dropout(torch.cat([state, context[:, 0]], -1))).tanh())
        return torch.stack(outputs[1:], 1)


NETWORKS = {
    "transformers": Transformers,
    "torch_bert": TorchBert,
    "torch_transformer": TorchTransformer,
    "torch_gru": TorchGru,
}

if __name__ == "__main__":
    sizes, warm_up, steps = torch.load(sys.argv[1], weights_only=True)
    on_gpu = torch.cuda.is_available()
    device = torch.device("cuda" if on_gpu else "cpu")
    torch.set_flush_denormal(True)
    torch.set_float32_matmul_precision("high" if on_gpu else "highest")
    network = NETWORKS[sys.argv[2]](*sizes).to(device).train()
    optimizer = torch.optim.AdamW(network.parameters(), 1e-4, fused=True)
    forward = torch.compile(network, dynamic=False) if sys.argv[3:] == ["compile"] else network
    moved = [[{k: v.to(device) for k, v in each.items()} for each in step] for _, step in steps]
    for number, ((tokens, _), batches) in enumerate(zip(steps, moved, strict=True), 1):
        for batch in batches:
            with torch.autocast(device.type, torch.bfloat16, enabled=on_gpu):
                loss = forward(**batch) / len(batches)
            loss.backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1.0, foreach=True)
        optimizer.step()
        optimizer.zero_grad()
        if on_gpu and number in (warm_up, len(steps)):
            torch.cuda.synchronize()
        print(f"mark {tokens}", flush=True)
