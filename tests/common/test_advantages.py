import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from common.advantages import estimate_advantages

# One env: the episode is cut at step 1, the next terminates at step 3, and the rollout ends within a third.
EXAMPLE = {
    "rewards": torch.tensor([[1.0], [2], [3], [4], [5]]),
    "values": torch.tensor([[2.0], [4], [2], [6], [2]]),
    "next_values": torch.tensor([[4.0], [10], [6], [20], [8]]),
    "terminated": torch.tensor([[False], [False], [False], [True], [False]]),
    "truncated": torch.tensor([[False], [True], [False], [False], [False]]),
}


# With γ = λ = 0.5 the one-step errors are 1, 3, 4, -2 and 7; bootstrapping on termination makes the fourth 8.
@pytest.mark.parametrize(
    ("kind", "bootstrap_terminal", "expected"),
    [
        ("gae", False, [1.75, 3, 3.5, -2, 7]),
        ("gae", True, [1.75, 3, 6, 8, 7]),
        ("returns", False, [1 + 1 + 2.5 - 2, 3, 3 + 2 - 2, -2, 7]),
        ("finite_horizon", False, [(1 + 0.5 * 2.5) / 1.5, 3, (4 + 0.5 * 3) / 1.5, -2, 7]),
    ],
)
def test_values_worked_out_by_hand(kind, bootstrap_terminal, expected):
    found = estimate_advantages(**EXAMPLE, gamma=0.5, gae_lambda=0.5, kind=kind, bootstrap_terminal=bootstrap_terminal)
    assert found[:, 0].tolist() == pytest.approx(expected)


def by_definition(data, t, gamma, lam, kind, bootstrap_terminal):
    """From the k-step returns themselves, with no recursion."""
    estimates, collected = [], 0.0
    for k, step in enumerate(range(t, len(data["rewards"]))):
        collected += gamma**k * data["rewards"][step]
        tail = 0.0 if data["terminated"][step] and not bootstrap_terminal else data["next_values"][step]
        estimates.append(collected + gamma ** (k + 1) * tail - data["values"][t])
        if data["terminated"][step] or data["truncated"][step]:
            break
    weights = [lam**k for k in range(len(estimates))]
    if kind == "gae":
        weights = [(1 - lam) * weight for weight in weights[:-1]] + weights[-1:]
    elif kind == "returns":
        weights = [0] * (len(estimates) - 1) + [1]
    return sum(weight * estimate for weight, estimate in zip(weights, estimates, strict=True)) / sum(weights)


@pytest.mark.parametrize("kind", ["gae", "returns", "finite_horizon"])
@given(st.integers(0, 2**31), st.integers(1, 12), st.floats(0, 1), st.floats(0, 1), st.booleans())
def test_any_rollout_matches_the_definition(kind, seed, steps, gamma, lam, bootstrap_terminal):
    generator = torch.Generator().manual_seed(seed)
    rewards, finals, values = torch.randn(3, steps + 1, 3, generator=generator, dtype=torch.float64)
    terminated, truncated = torch.rand(2, steps, 3, generator=generator) < 0.2
    data = {"rewards": rewards[:-1], "values": values[:-1], "terminated": terminated, "truncated": truncated}
    data["next_values"] = torch.where(terminated | truncated, finals[1:], values[1:])
    found = estimate_advantages(**data, gamma=gamma, gae_lambda=lam, kind=kind, bootstrap_terminal=bootstrap_terminal)
    for env in range(3):
        column = {name: tensor[:, env].tolist() for name, tensor in data.items()}
        expected = [by_definition(column, t, gamma, lam, kind, bootstrap_terminal) for t in range(steps)]
        assert found[:, env].tolist() == pytest.approx(expected, abs=1e-9)
