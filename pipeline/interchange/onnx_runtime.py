"""An exported graph in ONNX Runtime: quantising it, and running it in place of its network."""

import copy
import logging
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import Tensor

from heedful.pipeline.interchange.huggingface_export import with_calibration_folded
from heedful.pipeline.model import Model
from heedful.pipeline.ops.encoder_input import EncoderInput
from heedful.pipeline.ops.packed import pad
from heedful.preprocessing.utils.log_levels import at_log_level


def quantized(graph: Any) -> Any:
    """int8 weights with a scale for each output, and activations scaled at each call.

    Weights keep to 7 bits, since the sums of processors without VNNI overflow with 8.
    """
    import onnx
    from onnxruntime.quantization import quantize_dynamic

    del graph.graph.value_info[:]  # the quantiser transposes weights, and infers the shapes anew
    with TemporaryDirectory() as work, at_log_level(logging.ERROR, ""):
        file = Path(work, "int8.onnx")
        quantize_dynamic(graph, file, per_channel=True, reduce_range=True)
        return onnx.load(file)


def run_by(graph: Path, model: Model) -> Model:
    """The model with a network that asks the graph."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])

    def forward(inputs: EncoderInput) -> Tensor:
        tokens, padding = pad(inputs.tokens, inputs.sequences)
        given = {
            "input_ids": tokens,
            "attention_mask": (~padding).long(),
            "token_type_ids": pad(inputs.segments, inputs.sequences)[0],
        }
        outputs = session.run(None, {x.name: given[x.name].numpy() for x in session.get_inputs()})
        return model.head.from_exported(list(map(torch.from_numpy, outputs)), inputs)

    network = copy.copy(model.head)
    network.forward = forward
    return replace(with_calibration_folded(model), network=network)
