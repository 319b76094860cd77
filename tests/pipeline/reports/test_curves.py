import math

from hypothesis import given, settings
from hypothesis import strategies as st

from heedful.pipeline.reports.curves import curves_of
from heedful.preprocessing.reporting.charts import BOTTOM, TOP, Chart, Series


def test_each_score_gets_the_finite_curves_of_all_its_data():
    mixed = {"valid_mix.my_own.loss": 4.0, "valid_mix.my_own.macro_f1": 9.0}
    rows = [
        {"step": 1, "train_loss": math.nan, "lr": 0.1},
        {"step": 2, "train_loss": 3.0, "valid_f1": 7.0, "valid_nsp_accuracy": 50.0} | mixed,
    ]
    losses = {"train_loss": [(2, 3.0)], "valid_mix.my_own.loss": [(2, 4.0)]}
    assert curves_of(rows, "f1") == {"loss": losses, "f1": {"valid_f1": [(2, 7.0)]}}
    assert list(curves_of(rows, "loss", "macro_f1")) == ["loss", "macro_f1", "nsp_accuracy"]


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.floats(-1e12, 1e12, allow_subnormal=False), min_size=1, max_size=4))
def test_an_axis_spans_its_frame_with_ticks_that_differ(values):
    chart = Chart.of("", "", [Series.curve("", list(enumerate(values)))], steps=True)
    assert (max(chart.y_ticks), min(chart.y_ticks)) == (BOTTOM, TOP)
    assert len(set(chart.y_ticks.values())) == len(chart.y_ticks) > 1
    assert all(label.isdigit() or label == "-1" for label in chart.x_ticks.values())
