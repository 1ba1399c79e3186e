import copy
import io

import gymnasium
import pytest
import torch

from common.checkpoint import plain
from common.config import PPOConfig
from common.distributions import Categorical
from common.envs.gymnasium import GymnasiumEnvs
from common.errors import RunError
from common.model import ActorCritic, Prediction, SeparateActorCritic
from common.normalizer import Normalizer
from common.optimizer import Optimizer, split_evenly
from common.ppo import PPO
from common.rollout import Collector
from common.rollout.batch import Batch
from tests.common.toys import HEADS, CopyTheCue, Counter, Tiny

CPU = torch.device("cpu")


def make(head="categorical", **changes):
    config = PPOConfig(num_envs=64, num_steps=4, ent_coef=0.0, learning_rate=5e-3).replace(**changes)
    return PPO(Tiny(head=head), config), Collector(CopyTheCue(), seed=0)


def batch_after_one_iteration(ppo, collector):
    ppo.iterate(collector)
    return ppo.prepare(collector.collect(ppo.model, 4, CPU))


@pytest.mark.parametrize("head", HEADS)
def test_each_distribution_learns(head):
    # At a constant rate, a Gaussian that has narrowed on the answer can be thrown off it again.
    ppo, collector = make(head, anneal_lr=True)
    successes = [ppo.iterate(collector, i / 24)[0].episodes["success"].float().mean() for i in range(24)]
    assert successes[0] < 0.6
    assert successes[-1] > 0.9


@pytest.mark.parametrize("head", HEADS)
def test_the_first_minibatch_has_a_ratio_of_one(head):
    """The observations are far from standard, so a normaliser that moved within an iteration would show."""
    ppo, collector = make(head)
    ratios, losses = [], ppo.losses

    def spy(batch, progress):
        ratios.append((ppo.model(batch.obs).distribution.log_prob(batch.samples) - batch.log_probs).exp().detach())
        return losses(batch, progress)

    ppo.losses = spy
    for _ in range(3):
        ratios.clear()
        ppo.iterate(collector)
        torch.testing.assert_close(ratios[0], torch.ones(64), atol=1e-5, rtol=0)
        assert (ratios[-1] - 1).abs().max() > 1e-3
    assert ppo.model.normalizer.mean.item() == pytest.approx(125, abs=3)


@pytest.mark.parametrize("guard", ["rollback_update", "rollback_epoch"])
def test_rollback_restores_the_weights_and_the_optimiser(guard):
    ppo, collector = make()
    batch = batch_after_one_iteration(ppo, collector)
    ppo.config = ppo.config.replace(kl_guard=guard, target_kl=1e-9)
    before = copy.deepcopy(ppo.state_dict())
    assert ppo.update(batch)["ppo/skipped_updates"] == 16
    torch.testing.assert_close(ppo.state_dict()["model"], before["model"], atol=0, rtol=0)
    torch.testing.assert_close(ppo.state_dict()["optimizer"]["state"], before["optimizer"]["state"], atol=0, rtol=0)


@pytest.mark.parametrize(
    ("guard", "kept"), [("rollback_update", 0), ("rollback_epoch", 8), ("stop_epoch", 12), ("off", 16)]
)
def test_what_each_guard_keeps_when_the_third_epoch_goes_too_far(guard, kept, monkeypatch):
    ppo, collector = make()
    batch = batch_after_one_iteration(ppo, collector)
    ppo.config, divergences = ppo.config.replace(kl_guard=guard), iter([0.0, 0.0, 1.0])
    monkeypatch.setattr(ppo, "_divergence", lambda *args: next(divergences))
    assert ppo.update(batch)["ppo/skipped_updates"] == 16 - kept
    assert ppo.optimizer.state_dict()["state"][0]["step"] == 16 + kept


def test_the_minibatch_guard_stops_before_the_step_that_is_too_far():
    ppo, collector = make()
    batch = batch_after_one_iteration(ppo, collector)
    ppo.config = ppo.config.replace(kl_guard="stop_minibatch", target_kl=1e-7)
    assert ppo.update(batch)["ppo/skipped_updates"] == 15


def test_the_same_seed_gives_the_same_run():
    def weights(seed):
        torch.manual_seed(seed)
        ppo, collector = make("beta")
        for _ in range(3):
            ppo.iterate(collector)
        return torch.nn.utils.parameters_to_vector(ppo.model.parameters())

    assert torch.equal(weights(1), weights(1))
    assert not torch.equal(weights(1), weights(2))


class ValueIsState(Tiny):
    def forward(self, obs):
        return Prediction(super().forward(obs).distribution, obs["state"][:, 0], torch.tensor(0.25))


def test_an_episode_that_ends_is_valued_at_its_final_observation():
    rollout = Collector(Counter(2), seed=0).collect(ValueIsState(), 4, CPU)
    assert rollout.values.T.tolist() == [[0, 1, 0, 1], [0, 1, 2, 0]]
    assert rollout.next_values.T.tolist() == [[1, 2, 1, 2], [1, 2, 3, 1]]
    assert rollout.episodes["return"].tolist() == [3, 6, 3]
    assert rollout.episodes["length"].tolist() == [2, 3, 2]


def test_the_clipped_value_loss_and_the_extra_loss():
    ppo = PPO(ValueIsState(), PPOConfig(clip_vloss=True, clip_coef=0.5, norm_adv=False, ent_coef=0, vf_coef=1))
    obs, samples = {"state": torch.tensor([[2.0], [-1.0]])}, torch.zeros(2, dtype=torch.long)
    log_probs = ppo.model(obs).distribution.log_prob(samples).detach()
    # Both old values are 0 and both returns 2. The first moved too far, and counts as 0.5.
    terms = ppo.losses(Batch(obs, samples, log_probs, torch.zeros(2), torch.full((2,), 2.0)))
    assert terms["value_loss"].item() == pytest.approx(0.5 * (1.5**2 + 3**2) / 2)
    assert terms["loss"].item() == pytest.approx(-2 + terms["value_loss"].item() + 0.25)


def test_the_rate_falls_linearly_and_restarts():
    ppo, collector = make(anneal_lr=True, final_lr_share=0.1, learning_rate=0.01)
    assert ppo.iterate(collector, progress=0.5)[1]["ppo/learning_rate"] == pytest.approx(0.0055)
    ppo.optimizer.restart()
    assert ppo.optimizer.learning_rate == 0.01
    assert not ppo.optimizer.state_dict()["state"]


@pytest.mark.parametrize("learning_rate", [1e-4, 5e-3])
def test_an_adaptive_rate_finds_the_target_divergence_from_either_side(learning_rate):
    ppo, collector = make(adaptive_lr=True, target_kl=0.002, learning_rate=learning_rate)
    divergences = torch.tensor([ppo.iterate(collector)[1]["ppo/kl"] for _ in range(15)])
    assert not 0.0003 < divergences[0] < 0.002
    # The logged figure is a mean over the update, which begins at 0.
    assert 0.0003 < divergences[-5:].median() < 0.002


def test_an_adaptive_rate_falls_after_a_rollback_and_stays_in_its_range():
    ppo, collector = make(adaptive_lr=True, kl_guard="rollback_update", target_kl=1e-12, learning_rate=0.03)
    ppo.iterate(collector)
    assert ppo.optimizer.learning_rate == pytest.approx(0.02)
    for kl, limit in (1.0, 3e-4), (0.0, 3.0):
        for _ in range(30):
            ppo.optimizer.adapt_rate(kl, 0.01)
        assert ppo.optimizer.learning_rate == pytest.approx(limit)


def test_annealing_lowers_the_target_of_an_adaptive_rate(monkeypatch):
    ppo, collector = make(adaptive_lr=True, anneal_lr=True, target_kl=0.04, learning_rate=0.01)
    monkeypatch.setattr(ppo, "_divergence", lambda *args: 0.01)
    ppo.iterate(collector, progress=0.75)
    assert ppo.optimizer.learning_rate == pytest.approx(0.01)


def test_soap_fits_correlated_inputs_sooner_than_adam():
    inputs = torch.randn(256, 8) * torch.logspace(0, -2, 8) @ torch.linalg.qr(torch.randn(8, 8)).Q
    targets, errors = inputs @ torch.randn(8, 4), {}
    for name in "adam", "soap":
        weight = torch.nn.Parameter(torch.zeros(8, 4))
        optimizer = Optimizer([weight], 0.1, name=name)
        for step in range(100):
            optimizer.scale_rate(1 - step / 100)
            optimizer.minimize(loss := (inputs @ weight - targets).square().mean())
        errors[name] = loss.item()
    assert errors["soap"] < errors["adam"] / 10


def test_soap_and_its_adapted_rate_carry_on_from_a_checkpoint():
    (ppo, collector), (resumed, _) = (make(optimizer="soap", adaptive_lr=True) for _ in range(2))
    batch, file = batch_after_one_iteration(ppo, collector), io.BytesIO()
    torch.save(plain(ppo.state_dict()), file)
    resumed.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    assert resumed.optimizer.learning_rate == ppo.optimizer.learning_rate != 5e-3
    for learner in ppo, resumed:
        torch.manual_seed(0)
        learner.update(batch)
    torch.testing.assert_close(resumed.model.state_dict(), ppo.model.state_dict())


@pytest.mark.parametrize(("apart", "expected"), [(False, [0.6, 0.8]), (True, [1.0, 1.0])])
def test_gradients_are_clipped_together_or_apart(apart, expected):
    actor, critic = (torch.nn.Parameter(torch.zeros(1)) for _ in range(2))
    Optimizer([actor, critic], 0.1, 1.0, [critic] if apart else []).minimize((3 * actor + 4 * critic).sum())
    assert [actor.grad.item(), critic.grad.item()] == pytest.approx(expected)


def test_a_loss_that_is_not_finite_changes_no_weight():
    weight = torch.nn.Parameter(torch.zeros(1))
    with pytest.raises(RunError, match="not finite"):
        Optimizer([weight], 0.1).minimize(weight.sqrt().sum())
    assert weight.item() == 0


@pytest.mark.parametrize(("size", "largest", "expected"), [(9, 4, [3, 3, 3]), (5, 2, [3, 2]), (3, 100, [3])])
def test_no_minibatch_has_a_single_sample(size, largest, expected):
    assert [len(rows) for rows in split_evenly(torch.arange(size), largest)] == expected


def test_the_normaliser_has_the_moments_of_all_that_it_was_given():
    normalizer, values = Normalizer("state", 3), 5 + 2 * torch.randn(100, 3)
    for part in values.split([7, 60, 33]):
        normalizer.update(part)
    torch.testing.assert_close(normalizer.mean, values.mean(0))
    torch.testing.assert_close(normalizer.variance, values.var(0, correction=0))
    assert normalizer(torch.full((1, 3), 1e6)).tolist() == [[5.0] * 3]


def test_a_separate_critic_gives_the_rollout_that_a_joined_one_does():
    class Separate(SeparateActorCritic):
        def __init__(self):
            super().__init__()
            self.actor, self.critic = torch.nn.Linear(4, 2), torch.nn.Linear(4, 1)

        def distribution(self, obs):
            return Categorical(self.actor(obs["state"]))

        def value(self, obs):
            return self.critic(obs["state"])[:, 0]

    class Joined(ActorCritic):
        def __init__(self):
            super().__init__()
            self.inner = Separate()

        def forward(self, obs):
            return self.inner(obs)

    def rollout(model_class):
        torch.manual_seed(0)
        env = GymnasiumEnvs([gymnasium.make("CartPole-v1") for _ in range(3)])
        return vars(Collector(env, 0).collect(model_class(), 60, torch.device("cpu")))

    assert rollout(Separate)["terminated"].any()
    torch.testing.assert_close(rollout(Separate), rollout(Joined))
