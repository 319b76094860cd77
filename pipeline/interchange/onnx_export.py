"""A fine-tuned BERT as an ONNX graph, for batches of any size and length."""

import logging
import warnings
from importlib.util import find_spec
from pathlib import Path

import torch
from torch import Tensor, nn

from heedful.pipeline.interchange.huggingface_export import describe, write_json, write_tokenizer
from heedful.pipeline.model import Model
from heedful.pipeline.networks.heads.base import Head
from heedful.pipeline.ops.encoder_input import EncoderInput
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.storage.writing import replacing

INPUTS = ("input_ids", "attention_mask", "token_type_ids")
_LARGEST_BYTES = 2**31 - 2**24  # of the weights in one file, by protobuf's limit


class _Padded(nn.Module):
    """The arguments are those of transformers, each (B, S)."""

    def __init__(self, head: Head) -> None:
        super().__init__()
        self.head = head

    def forward(
        self, input_ids: Tensor, attention_mask: Tensor, token_type_ids: Tensor
    ) -> tuple[Tensor, ...]:
        inputs = EncoderInput.padded(input_ids, token_type_ids, attention_mask != 0)
        return self.head.from_padded(self.head.bert(inputs))


def export_onnx(model: Model, out: Path) -> None:
    """model.onnx, with the tokenizer and a config.json that names the labels."""
    network = model.network
    if not isinstance(network, Head) or not network.onnx_outputs:
        raise InputError(
            f"format=onnx takes a BERT that is fine-tuned to classify, answer or tag, and "
            f"{model.origin} is a {model.task} model."
        )
    if sum(weight.nbytes for weight in network.parameters()) > _LARGEST_BYTES:
        raise InputError(f"{model.origin} has more weights than the 2 GB that an ONNX file holds.")
    if find_spec("onnxscript") is None:
        raise InputError("format=onnx needs an extra: pip install 'heedful[onnx]'")
    length = torch.export.Dim("length", max=network.bert.config.max_positions)
    shape = {0: torch.export.Dim("batch"), 1: length}
    example = tuple(torch.full((2, 3), value, dtype=torch.int64) for value in (0, 1, 0))
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it lists operators of other packages
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            _Padded(network).eval(),
            example,
            input_names=INPUTS,
            output_names=network.onnx_outputs,
            dynamic_shapes=(shape,) * len(INPUTS),
            verbose=False,
        )
    assert program is not None
    with replacing(out / "model.onnx") as partial:
        partial.write_bytes(program.model_proto.SerializeToString())
    write_tokenizer(model, out)
    write_json(out / "config.json", describe(model))
