import numpy as np
import pytest
from scipy import stats

from steadyhand.tools.study.statistics import MeanEstimate, adjust_p_values, compare_pairs, estimate_mean


def assert_frequency(outcomes, probability):
    low, high = stats.binom.interval(0.999, len(outcomes), probability)
    assert low <= sum(outcomes) <= high


@pytest.mark.parametrize(("count", "confidence"), [(2, 0.95), (5, 0.95), (10, 0.8)])
def test_intervals_cover_true_mean_as_often_as_claimed(count, confidence):
    samples = np.random.default_rng(count).normal(3.0, 0.5, (1000, count))
    estimates = [estimate_mean(list(sample), confidence) for sample in samples]
    assert_frequency([item.ci_low <= 3.0 <= item.ci_high for item in estimates], confidence)


def test_intervals_of_skewed_errors_are_close_to_claimed_coverage():
    samples = np.random.default_rng(0).lognormal(0.0, 0.3, (1000, 10))
    estimates = [estimate_mean(list(sample), 0.95) for sample in samples]
    assert np.mean([item.ci_low <= np.exp(0.3**2 / 2) <= item.ci_high for item in estimates]) > 0.92


def test_paired_intervals_cover_true_difference_despite_large_seed_effects():
    rng = np.random.default_rng(1)
    samples = rng.normal(0, 10, (1000, 6, 1)) + rng.normal([0.0, 0.4], 0.1, (1000, 6, 2))
    estimates = [compare_pairs(list(map(tuple, sample)), 0.95).estimate for sample in samples]
    assert_frequency([item.ci_low <= 0.4 <= item.ci_high for item in estimates], 0.95)
    assert np.mean([item.ci_high - item.ci_low for item in estimates]) < 0.4


def test_paired_difference_matches_students_sleep_data():
    first = [0.7, -1.6, -0.2, -1.2, -0.1, 3.4, 3.7, 0.8, 0.0, 2.0]
    second = [1.9, 0.8, 1.1, 0.1, -0.1, 4.4, 5.5, 1.6, 4.6, 3.4]
    difference = compare_pairs(list(zip(first, second, strict=True)), 0.95)
    expected = stats.ttest_rel(second, first)
    assert difference.estimate.mean == pytest.approx(1.58)
    assert (difference.estimate.ci_low, difference.estimate.ci_high) == pytest.approx(expected.confidence_interval())
    assert difference.p_value == pytest.approx(expected.pvalue)
    assert difference.effect_size_dz == pytest.approx(1.2846, abs=1e-4)
    assert difference.change_percent == pytest.approx(100 * 1.58 / 0.75)


def test_adjustment_matches_worked_example_and_skips_undefined_values():
    holm, false_discovery = zip(*adjust_p_values([0.01, None, 0.04, 0.03, 0.005]), strict=True)
    assert holm == pytest.approx((0.03, None, 0.06, 0.06, 0.02))
    assert false_discovery == pytest.approx((0.02, None, 0.04, 0.04, 0.02))
    assert adjust_p_values([None]) == [(None, None)]
    assert adjust_p_values([0.2]) == [(0.2, 0.2)]


@pytest.mark.parametrize("means", [(0, 0, 0, 0, 0), (0, 0, 0, 0, 5)])
def test_corrections_control_error_rates_of_all_pairwise_tests(means):
    repeat_count = 1000
    samples = np.random.default_rng(2).normal(np.array(means)[:, None], 1, (repeat_count, 5, 6))
    first, second = np.triu_indices(5, 1)
    is_null = np.take(means, first) == np.take(means, second)
    p_values = stats.ttest_rel(samples[:, first], samples[:, second], axis=2).pvalue
    is_rejected = np.array([adjust_p_values(list(row)) for row in p_values]) <= 0.05
    by_holm, by_false_discovery = np.moveaxis(is_rejected, 2, 0)
    assert (p_values[:, is_null] <= 0.05).any(axis=1).mean() > 0.15  # without a correction
    assert by_holm[:, is_null].any(axis=1).mean() <= 0.05
    assert (by_false_discovery[:, is_null].sum(axis=1) / by_false_discovery.sum(axis=1).clip(1)).mean() <= 0.05
    assert by_holm[:, ~is_null].sum() >= 0.9 * repeat_count * (~is_null).sum()


def test_too_few_values_have_no_interval_and_no_test():
    assert estimate_mean([], 0.95) == MeanEstimate(0)
    assert estimate_mean([2.0], 0.95) == MeanEstimate(1, 2.0)
    assert compare_pairs([], 0.95).estimate.mean is None
    assert compare_pairs([(1.0, 3.0)], 0.95).p_value is None


def test_difference_that_varies_only_by_rounding_has_no_test():
    difference = compare_pairs([(value, value + 1e-6) for value in (0.1, 0.7, 1.3, 2.9)], 0.95)
    assert difference.estimate.standard_deviation == 0
    assert (difference.p_value, difference.effect_size_dz) == (None, None)
