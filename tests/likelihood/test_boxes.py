from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from statsmodels_agg.errors import UnsupportedError
from statsmodels_agg.families.laws import LINKS, IntervalLaw, SoftmaxLaw
from statsmodels_agg.likelihood.boxes import Boxes
from statsmodels_agg.likelihood.rows import Rows
from tests.likelihood import exact
from tests.likelihood.cases import LAWS, draw_rows, law_and_coefficients
from tests.oracle import derivative

#: How far into a tail each link's closed form still has digits left.
FAR = {"logit": 200, "probit": 20, "cloglog": 4.5, "loglog": 4.5, "cauchit": 1e4}


def one_box(level, widths):
    d = len(widths)
    return Boxes(Rows(np.int32([level]), np.zeros((1, d))), np.array([widths], dtype=float), np.arange(d), np.arange(d))


def interval_law(link, d, free=False):
    return IntervalLaw(LINKS.index(link), np.arange(3, dtype=np.int32), np.full(d, free), 0, np.zeros(d))


def draw_boxes(size, n=60):
    """Bin two variables, of which the first moves two columns; some widths are zero."""
    rng = np.random.default_rng(1)
    spans = size * rng.uniform(0, 1, (n, 3)) * (rng.random((n, 3)) < 0.8)
    return Boxes(draw_rows(n), spans, np.array([0, 1, 2]), np.array([0, 1, 0]))


def hard_boxes(link, d):
    rng = np.random.default_rng(d)
    for widths in (rng.uniform(0, 2, d), rng.uniform(30, 100, d), np.geomspace(100, 1e-7, d), np.full(d, 1e-9)):
        signed = widths * rng.choice([-1, 1], d)
        for middle in (rng.uniform(-1, 1) * (widths.sum() / 2 + 1), (-1) ** d * (widths.sum() / 2 + FAR[link])):
            yield int(rng.integers(3)), np.sort([middle, middle - np.sign(middle) * rng.uniform(0.05, 2)]), signed


@pytest.fixture(scope="module", params=list(product(LINKS, range(1, 7))), ids=str)
def answers(request):
    link, d = request.param
    cases = list(hard_boxes(link, d))
    ends = [[None, (cuts[0], w), (cuts[1], w), None][level : level + 2] for level, cuts, w in cases]
    return link, cases, [exact.log_interval(link, *pair) for pair in ends]


def test_log_probabilities_match_mpmath(answers, cpu_variant):
    link, cases, expected = answers
    found = [
        one_box(level, w).log_probabilities(interval_law(link, w.size), np.r_[np.ones(w.size), cuts])[0]
        for level, cuts, w in cases
    ]
    assert_allclose(found, expected, rtol=0, atol=1e-8)


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize("widths", [[1e6], [1e12], [3e4, 2.0], [2e3, 5e3, 0.1]], ids=str)
def test_enormous_boxes_match_mpmath(link, widths):
    cuts, d = np.array([-0.2 * widths[0], 0.5 * widths[0]]), len(widths)
    found = one_box(1, widths).log_probabilities(interval_law(link, d), np.r_[np.ones(d), cuts])
    assert_allclose(found, exact.log_interval(link, (cuts[0], widths), (cuts[1], widths)), rtol=0, atol=1e-8)


@pytest.mark.parametrize("link", LINKS)
def test_non_parallel_ends_match_mpmath(link):
    found = one_box(1, [1, 20]).log_probabilities(interval_law(link, 2, True), np.array([-1, 2, 1.0, 2, -1, 1.1]))
    assert_allclose(found, exact.log_interval(link, (-1, [2, 20]), (2, [-1, 22])), rtol=0, atol=1e-8)


def softmax_box(slopes, level):
    """Return the log-probability over a unit box; `slopes` has a row per level, and the intercept comes last."""
    d = slopes.shape[1] - 1
    box = replace(one_box(level, np.ones(d)), centres=Rows(np.int32([level]), np.eye(d + 1)[-1:]))
    return box.log_probabilities(SoftmaxLaw(len(slopes), np.zeros(d + 1)), (slopes[1:] - slopes[0]).ravel())


def draw_slopes(rng, sizes, far=1):
    slopes = np.column_stack([rng.uniform(-1, 1, (4, len(sizes))) * sizes, far * rng.normal(size=4)])
    slopes[0], slopes[1:3, 0] = 0, (sizes[0], -sizes[0])
    return slopes


@pytest.mark.parametrize(("level", "sizes"), [(0, [0.05, 0.5]), (1, [4, 4]), (2, [1, 4]), (3, [20, 2])], ids=str)
def test_softmax_matches_mpmath(level, sizes):
    slopes = draw_slopes(np.random.default_rng(level), sizes)
    expected = exact.log_mean_softmax_on_a_square(slopes[:, -1], slopes[:, :-1], level)
    assert_allclose(softmax_box(slopes, level), expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize("d", range(1, 5))
@pytest.mark.parametrize("size", [1e-8, 0.1, 0.4, 1, 4])
def test_softmax_matches_a_dense_grid(d, size, cpu_variant):
    rng = np.random.default_rng(d)
    for level, far in enumerate((1, 3, 300)):
        slopes = draw_slopes(rng, np.full(d, size), far)
        expected = exact.log_mean_softmax(slopes[:, -1], slopes[:, :-1], level, 18)
        assert_allclose(softmax_box(slopes, level), expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize(("sizes", "points"), [([400], 1500), ([20, 30, 4], 100), ([0.8] * 7, 6)], ids=str)
def test_softmax_in_wide_boxes_and_many_dimensions(sizes, points):
    for level in range(4):
        slopes = draw_slopes(np.random.default_rng(level), sizes)
        expected = exact.log_mean_softmax(slopes[:, -1], slopes[:, :-1], level, points)
        assert_allclose(softmax_box(slopes, level), expected, rtol=0, atol=2e-5)


def test_a_steep_level_that_is_far_behind_changes_nothing():
    slopes = np.array([[0, 0, 0], [1, -2, 0.5], [1e4, 1e4, -1e5]])
    assert_allclose(softmax_box(slopes, 1), softmax_box(slopes[:2], 1), rtol=1e-12)


def test_softmax_in_a_tail_where_the_errors_of_all_dimensions_add():
    law = SoftmaxLaw(2, np.zeros(4))
    for width in np.geomspace(0.05, 4, 200):
        box = replace(one_box(1, np.full(4, width)), centres=Rows(np.int32([1]), np.full((1, 4), -20.0)))
        expected = -80 + 4 * np.log(np.sinh(width / 2) / (width / 2))
        assert_allclose(box.log_probabilities(law, np.ones(4)), expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize("name", LAWS)
def test_boxes_are_means_over_rows(name):
    boxes, (law, coefficients) = draw_boxes(2), law_and_coefficients(name)
    nodes, weights = np.polynomial.legendre.leggauss(14)
    mean = 0
    for (u, a), (v, b) in product(zip(nodes / 2, weights / 2, strict=True), repeat=2):
        rows = replace(boxes.centres, x=boxes.centres.x + boxes.spans * [u, v, u])
        mean += a * b * np.exp(rows.log_probabilities(law, coefficients))
    assert_allclose(boxes.log_probabilities(law, coefficients), np.log(mean), rtol=0, atol=1e-7)


@pytest.mark.parametrize("name", LAWS)
@pytest.mark.parametrize("size", [1, 40])
def test_derivatives(name, size, cpu_variant):
    boxes, (law, coefficients) = draw_boxes(size, 20), law_and_coefficients(name)
    if "free" in name:
        boxes = boxes.take(~boxes.crossed(law, coefficients))
    at = boxes.evaluate(law, coefficients, 2)
    assert_allclose(at.value, boxes.unit_weights @ boxes.log_probabilities(law, coefficients))
    assert_allclose(at.score, boxes.unit_weights @ boxes.scores(law, coefficients), atol=1e-6)
    assert_allclose(at.score, derivative(lambda c: boxes.evaluate(law, c, 0).value, coefficients), 1e-6, 1e-6)
    assert_allclose(at.hessian, derivative(lambda c: boxes.evaluate(law, c, 1).score, coefficients), 1e-6, 1e-5)


@pytest.mark.parametrize("name", LAWS)
@pytest.mark.parametrize("n_spans", [0, 3])
def test_zero_widths_equal_rows(name, n_spans, cpu_variant):
    rows, (law, coefficients) = draw_rows(60), law_and_coefficients(name)
    boxes = Boxes(rows, np.zeros((60, n_spans)), np.arange(n_spans), np.arange(n_spans))
    found, expected = boxes.evaluate(law, coefficients, 2), rows.evaluate(law, coefficients, 2)
    assert_allclose(found.value, expected.value, 1e-10)
    assert_allclose(found.score, expected.score, 1e-8, 1e-8)
    assert_allclose(found.hessian, expected.hessian, 1e-6, 1e-6)


@pytest.mark.parametrize("name", ["logit", "softmax"])
def test_thread_count_changes_no_digit(name, monkeypatch):
    boxes, (law, coefficients) = draw_boxes(1, 20_000), law_and_coefficients(name)
    hessians = []
    for threads in "13":
        monkeypatch.setenv("STATSMODELS_AGG_THREADS", threads)
        hessians.append(boxes.evaluate(law, coefficients, 2).hessian)
    assert_array_equal(*hessians)


def test_crossing_inside_a_box_is_found():
    law, coefficients = interval_law("logit", 1, True), np.array([0.0, 1, 1, 2])
    assert [one_box(1, [width]).crossed(law, coefficients)[0] for width in (1.9, 2.1)] == [False, True]


@pytest.mark.parametrize("cuts", [[1, 0.5], [1, -1], [np.nan, 1]])
def test_cuts_out_of_order_are_infeasible(cuts):
    assert one_box(1, [1]).evaluate(interval_law("logit", 1), np.r_[1.0, cuts], 2).value == -np.inf


def test_boxes_past_the_limits_are_refused():
    box, law = one_box(1, np.ones(4)), SoftmaxLaw(2, np.zeros(4))
    assert box.evaluate(law, np.full(4, 1e3), 2).value == -np.inf
    with pytest.raises(UnsupportedError, match="too wide"):
        box.log_probabilities(law, np.full(4, 1e3))
    with pytest.raises(UnsupportedError, match="11 dimensions"):
        one_box(1, np.ones(11)).evaluate(SoftmaxLaw(2, np.zeros(11)), np.zeros(11), 0)


def test_column_ranges_reach_the_corners():
    assert_array_equal(one_box(0, [2, -4]).column_ranges, [[-1, -2], [1, 2]])
