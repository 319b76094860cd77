"""compile=true traces each kind of block once, and trains as the eager step does."""

from functools import partial

import numpy as np
import pytest
import torch
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.backends.debugging import aot_eager
from torch._functorch.aot_autograd import make_boxed_func

from heedful.pipeline.networks.recurrent import BahdanauDecoder, RecurrentConfig
from heedful.pipeline.ops import attention, filler, flash
from heedful.pipeline.ops.memory import PaddedMemory, PairIndex

# An encoder's last block is another kind where a head reads few rows.
KINDS_OF_BLOCK = {"transformer": 2, "bert": 2, "classification": 2, "regression": 2, "squad": 1}
KINDS_OF_BLOCK |= {"tagging": 2}
PLAIN = "optimizer=sgd model.dropout=0 trainer.max_steps=12 validate_every=6 log_every=3"


@pytest.fixture
def graphs(monkeypatch):
    """The graphs that Dynamo makes. They run as they are: generating kernels takes minutes."""
    made = []

    def backend(graph, inputs):
        made.append(graph)
        return graph

    torch._dynamo.reset()
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend))
    return made


@pytest.fixture(scope="module")
def train(heedful, pair_data, instance_data, task_data, tuned):
    def command(task, out, *settings):
        own = {"transformer": pair_data, "bert": instance_data}
        small = heedful.small(task if task in own else "bert")
        if task == "regression":  # a new network predicts one value, whose correlation is rounding
            small += [f"init={tuned(task)}", "optimizer.lr=0.01"]
        files = f"data={own.get(task) or task_data(task)}", f"out={out}"
        return ["train", *files, *small, "batch_tokens=200", *PLAIN.split(), *settings]

    return command


@pytest.mark.parametrize("task", KINDS_OF_BLOCK)
def test_the_first_graphs_serve_a_whole_run_and_give_the_eager_result(
    heedful, train, outcome, graphs, task, tmp_path
):
    heedful(*train(task, tmp_path / "eager"))
    heedful(*train(task, tmp_path / "compiled", "compile=true", "micro_batch_tokens=120"))
    assert len(graphs) == KINDS_OF_BLOCK[task]
    outcome(tmp_path / "compiled").assert_close(outcome(tmp_path / "eager"))


def test_a_run_goes_on_compiled_or_not_and_an_oversized_batch_compiles_nothing(
    heedful, train, outcome, graphs, tmp_path, monkeypatch
):
    heedful(*train("bert", tmp_path / "eager"))
    monkeypatch.setattr(
        "heedful.pipeline.training.data.loaders.MEASURED_STEPS", 1
    )  # too small a shape
    misfits = []
    monkeypatch.setattr(filler.DoesNotFit, "__init__", lambda error: misfits.append(error))
    command = train("bert", tmp_path / "run", "+callbacks.x._target_=mishaps.Signal")
    assert heedful.attempt(*command, "+callbacks.x.step=2").status == 143
    assert heedful.attempt(*command, "+callbacks.x.step=11", "compile=true").status == 143
    assert misfits and len(graphs) == 2
    heedful(*train("bert", tmp_path / "run"))
    outcome(tmp_path / "run").assert_close(outcome(tmp_path / "eager"))


def test_the_recurrent_decoders_step_is_not_traced_anew_for_another_shape():
    torch.manual_seed(0)
    torch._dynamo.reset()
    decoder, made = BahdanauDecoder(RecurrentConfig(vocab_size=9, width=6, state_width=8)), []
    step = torch.compile(
        decoder.eval().forward,
        backend=lambda *traced: made.append(traced) or aot_eager(*traced),
        dynamic=True,
        fullgraph=True,
    )
    for lengths in [3, 5, 2, 4], [7, 1, 3], [4, 9]:
        source = [torch.randn(sum(lengths), n, requires_grad=True) for n in (8, 16)]
        gates, state = (torch.randn(len(lengths), n) for n in (24, 8))
        results = []
        for way in step, decoder:
            memory = PaddedMemory.of(*source, PairIndex.of(np.array(lengths), None))
            features = way(gates, [state], memory).features
            results.append([features, *torch.autograd.grad(features.square().sum(), source)])
        torch.testing.assert_close(*results)
    assert len(made) == 1


def test_flash_attention_is_traced_forward_and_backward(heedful, train, monkeypatch, tmp_path):
    """Tracing needs no kernel, so a CPU can do it. The run ends once all graphs are there."""
    calls = []

    class Traced(BaseException): ...

    def noting(graph, inputs):
        calls.extend(str(node.target) for node in graph.graph.nodes)
        if sum("flash_attention_backward" in call for call in calls) == 2:
            raise Traced
        examples = [node.meta["val"] for node in graph.graph.output_node().args[0] if node]
        layouts = [(each.shape, each.stride(), each.dtype) for each in examples]
        return make_boxed_func(  # in place of the block's results
            lambda *_: [torch.empty_strided(*layout, dtype=dtype) for *layout, dtype in layouts]
        )

    def flash_applies(query):
        return flash._enabled_and_working(query.device, query.dtype, query.size(-1))

    torch._dynamo.reset()
    backend = aot_autograd(fw_compiler=noting, bw_compiler=noting)
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend))
    monkeypatch.setattr("torch._functorch.config.force_non_lazy_backward_lowering", True)
    monkeypatch.setattr(flash, "_works", lambda *_: True)
    monkeypatch.setattr(attention, "flash_applies", flash_applies)
    with pytest.raises(Traced):
        heedful(*train("bert", tmp_path, "compile=true", "trainer.precision=bf16-mixed"))
    for way in "forward", "backward":
        assert calls.count(f"aten._flash_attention_{way}.default") == 2  # one for each layer
