"""An encoder as an ONNX graph, for batches of any size and length."""

import logging
import warnings
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from heedful.pipeline.interchange.huggingface_export import (
    files_of_huggingface,
    takes_segments,
    with_calibration_folded,
    write_tokenizer_and_config,
)
from heedful.pipeline.interchange.onnx_runtime import quantized
from heedful.pipeline.model import Model
from heedful.pipeline.networks.heads.base import Head
from heedful.pipeline.networks.heads.headless import Headless, HeadlessConfig
from heedful.pipeline.ops.encoder_input import EncoderInput
from heedful.preprocessing.errors import InputError
from heedful.preprocessing.utils.log_levels import at_log_level

INPUTS = ("input_ids", "attention_mask", "token_type_ids")
OPSET = 20
GRAPH_FILE = "model.onnx"
_LARGEST_BYTES = 2**31 - 2**24  # of the weights in one file, by protobuf's limit


class _Padded(nn.Module):
    """The arguments are those of transformers, each (B, S)."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.head = (model.as_embedder() if isinstance(model.network, Headless) else model).head

    def forward(
        self, input_ids: Tensor, attention_mask: Tensor, token_type_ids: Tensor | None = None
    ) -> tuple[Tensor, ...]:
        segments = torch.zeros_like(input_ids) if token_type_ids is None else token_type_ids
        visible = attention_mask != 0
        states = self.head.bert(EncoderInput.padded(input_ids, segments, visible))
        return self.head.from_padded(states, visible)


def as_exported(model: Model) -> Model:
    """A head that has no graph, such as the masked LM, leaves the encoder alone."""
    if not isinstance(model.network, Head):
        raise InputError(f"format=onnx takes a BERT, and {model.origin} is a {model.task} model.")
    if model.network.onnx_outputs or isinstance(model.network, Headless):
        return with_calibration_folded(model)
    config = HeadlessConfig(pooler=False)
    return replace(
        model,
        task=Headless.task,
        architecture=replace(model.architecture, head=Headless, head_config=config),
        network=Headless(model.network.bert, config),
    )


def export_onnx(model: Model, out: Path, int8: bool = False) -> None:
    """model.onnx, with the tokenizer and a config.json that names the labels."""
    model = as_exported(model)
    network, padded = model.head, _Padded(model).eval()
    if sum(weight.nbytes for weight in network.parameters()) > _LARGEST_BYTES:
        raise InputError(f"{model.origin} has more weights than the 2 GB that an ONNX file holds.")
    if find_spec("onnxscript") is None or (int8 and find_spec("onnxruntime") is None):
        raise InputError("format=onnx needs an extra: pip install 'heedful[onnx]'")
    length = torch.export.Dim("length", max=network.bert.config.max_positions)
    shape = {0: torch.export.Dim("batch"), 1: length}
    names = INPUTS if takes_segments(model) else INPUTS[:2]
    example = tuple(torch.full((2, 3), value, dtype=torch.int64) for value in (0, 1, 0))
    # The exporter lists the operators of other packages.
    with at_log_level(logging.ERROR, "torch.onnx"), warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            padded,
            example[: len(names)],
            input_names=names,
            output_names=padded.head.onnx_outputs,
            dynamic_shapes=(shape,) * len(names),
            opset_version=OPSET,
            verbose=False,
        )
    assert program is not None
    graph = program.model_proto
    graph = quantized(graph) if int8 else graph
    _drop_notes(graph)
    (out / GRAPH_FILE).write_bytes(graph.SerializeToString())
    write_tokenizer_and_config(model, out)


def files_of_onnx(folder: Path) -> list[str]:
    """What this export wrote in a folder. Other converters use the same name for the graph."""
    with suppress(OSError), (folder / GRAPH_FILE).open("rb") as file:
        if b".bert.words.weight" in file.read(2**20):  # the nodes come first, and name the weights
            return files_of_huggingface(folder, [GRAPH_FILE])
    return files_of_huggingface(folder, [])


def _drop_notes(message: Any) -> None:
    """The exporter notes each node's stack trace, with the paths of this machine."""
    for field in message.DESCRIPTOR.fields:
        if field.name in ("metadata_props", "doc_string"):
            message.ClearField(field.name)
    for field, value in message.ListFields():
        if field.message_type is not None:
            for part in [value] if hasattr(value, "ListFields") else value:
                _drop_notes(part)
