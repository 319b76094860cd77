import copy

import pytest
import torch
from torch import nn

from heedful.pipeline.training.settings import OptimizerSettings, ScheduleSettings
from heedful.pipeline.training.step.averaging import WeightAverage
from heedful.pipeline.training.step.optimizers import build_optimizer, lr_factor


def test_muon_follows_torchs_muon_on_hidden_matrices_and_adamw_elsewhere():
    torch.manual_seed(0)
    ours = nn.Sequential(nn.Embedding(20, 16), nn.Linear(16, 32), nn.Linear(32, 16))
    theirs, start = copy.deepcopy(ours), copy.deepcopy(ours)
    settings = OptimizerSettings(name="muon", lr=0.01, weight_decay=0.1, momentum=0.95)
    table, first, first_bias, second, second_bias = theirs.parameters()
    rest = [{"params": [table]}, {"params": [first_bias, second_bias], "weight_decay": 0}]
    optimizers = [
        build_optimizer(ours, settings, fused=True),
        torch.optim.Muon([first, second], 0.01, 0.1, 0.95, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(rest, 0.01, (0.9, 0.98), weight_decay=0.1),
    ]
    for _ in range(5):
        for a, b in zip(ours.parameters(), theirs.parameters(), strict=True):
            a.grad = torch.randn_like(a)
            b.grad = a.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    for a, b, c in zip(ours.parameters(), theirs.parameters(), start.parameters(), strict=True):
        assert (a - b).norm() < 0.03 * (b - c).norm()  # torch's works in bf16


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("linear", [0.1, 1, 0.8, 0.6]),
        ("cosine", [0.1, 1, 0.2 + 0.4 * (1 + 0.5**0.5), 0.6]),
        ("constant", [0.1, 1, 1, 1]),
    ],
)
def test_schedules_warm_up_and_decay(name, expected):
    schedule = ScheduleSettings(name=name, warmup=10, floor=0.2)
    assert [lr_factor(schedule, step, 110) for step in (0, 9, 35, 60)] == pytest.approx(expected)


def test_the_average_weights_late_steps_and_leaves_the_weights_as_they_were():
    task, average = nn.Linear(1, 1), WeightAverage(0.5)
    average.start([*task.parameters()])
    for step in 1, 2, 3, 4:
        task.bias.data.fill_(step**2)
        average.update(step - 1)
    with average.applied():  # a share of one half weights step t by t
        assert task.bias.item() == pytest.approx((1 + 8 + 27 + 64) / 10)
    assert task.bias.item() == 16
