"""What a reader must be able to see in the plot of speed against error."""

import itertools

from matplotlib.text import Text

from harness import made_up
from softdraw_benchmarks import colours
from softdraw_benchmarks.harness.plot import speed_against_error


def stars(figure):
    return [line.get_ydata()[0] for axes in figure.axes for line in axes.lines if line.get_marker() == "*"]


def legend_colours(names):
    (legend,) = speed_against_error(made_up.comparison(names)).legends
    return {line.get_label(): line.get_color() for line in legend.legend_handles}


def test_the_default_alone_is_a_star_and_is_named_with_its_figures():
    figure = speed_against_error(made_up.comparison())
    assert stars(figure) == [0.5]
    texts = [text.get_text() for text in figure.axes[0].texts]
    assert "softdraw's default\nquantized (certified)\n0.500 ms, 80.0× NumPy" in texts


def test_the_default_backend_under_other_options_is_not_called_the_default():
    results = made_up.comparison(["quantized"])
    results["entries"][0]["options"] = {"bits": 1}
    assert stars(speed_against_error(results)) == []


def test_no_text_covers_a_curve_or_other_text():
    figure = speed_against_error(made_up.comparison())
    figure.draw_without_rendering()
    negligible, curves, _ = figure.axes
    assert not curves.texts
    # An annotation's own extent would include its leader.
    boxes = [Text.get_window_extent(text) for text in negligible.texts]
    boxes += [figure.legends[0].get_window_extent(), curves.get_window_extent()]
    assert len(boxes) == 8
    assert max(box.x1 for box in boxes[:6]) < negligible.get_window_extent().x1
    assert not any(one.overlaps(other) for one, other in itertools.combinations(boxes, 2))


def test_a_method_keeps_its_colour_whoever_else_takes_part():
    together = legend_colours(made_up.CURVES)
    assert len(set(together.values())) == len(together)
    assert together["softdraw on quantized, tuned"] == colours.SOFTDRAW
    assert legend_colours(["stranger", "hskm", "scann-top-k"]).items() <= together.items()
