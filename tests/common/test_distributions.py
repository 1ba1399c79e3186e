import pytest
import torch
from scipy import stats

from common.distributions import Beta, Categorical, SquashedGaussian, TruncatedNormal


def column(value, rows=1):
    return torch.full((rows, 1), value)


def test_categorical_samples_by_its_probabilities_and_never_what_is_masked():
    logits = torch.tensor([0.1, 0.3, 0.4, 0.2]).log().expand(20_000, 4)
    distribution = Categorical(logits, torch.tensor([True, True, False, False]).expand(20_000, 4))
    shares = distribution.sample().bincount(minlength=4) / 20_000
    assert shares[:2].tolist() == pytest.approx([0.25, 0.75], abs=0.015)
    assert shares[2:].sum() == 0
    assert distribution.entropy()[0].item() == pytest.approx(stats.entropy([0.25, 0.75]))


def test_a_mask_that_allows_nothing_allows_everything():
    distribution = Categorical(torch.zeros(1, 4), torch.zeros(1, 4, dtype=torch.bool))
    assert distribution.log_probs.exp().tolist() == [[0.25] * 4]


def test_the_squashed_density_integrates_to_one_and_stays_finite_at_the_limits():
    distribution, actions = SquashedGaussian(column(0.4), column(-0.3)), torch.linspace(-0.9999, 0.9999, 20_001)
    assert torch.trapezoid(distribution.log_prob(actions.atanh()[:, None]).exp(), actions) == pytest.approx(1, abs=1e-3)
    assert distribution.log_prob(column(30.0)).isfinite().all()
    assert distribution.entropy().item() == pytest.approx(stats.norm(scale=2.718282**-0.3).entropy(), abs=1e-5)


@pytest.mark.parametrize(
    ("ours", "reference"),
    [
        (Beta(column(2.5, 4000), column(0.8, 4000)), stats.beta(2.5, 0.8)),
        (TruncatedNormal(column(0.2, 4000), column(0.4, 4000)), stats.truncnorm(-0.5, 2, loc=0.2, scale=0.4)),
    ],
)
def test_bounded_distributions_agree_with_scipy(ours, reference):
    assert ours.log_prob(column(0.7, 4000))[0].item() == pytest.approx(reference.logpdf(0.7), abs=1e-5)
    assert ours.entropy()[0].item() == pytest.approx(reference.entropy(), abs=1e-5)
    assert stats.kstest(ours.sample().flatten(), reference.cdf).pvalue > 0.01


def test_a_beta_can_clamp_its_log_probability():
    two_axes = torch.full((1, 2), 50.0)
    assert Beta(two_axes, two_axes, log_prob_limit=15).log_prob(torch.full((1, 2), 0.001)).item() == -15


def test_a_narrow_betas_density_is_not_lost_to_rounding():
    alpha, beta, samples = torch.full((5, 1), 2e4), torch.full((5, 1), 1.5e5), torch.linspace(0.116, 0.119, 5)[:, None]
    expected = stats.beta(2e4, 1.5e5).logpdf(samples[:, 0].double())
    assert Beta(alpha, beta).log_prob(samples).tolist() == pytest.approx(expected, abs=1e-4)
