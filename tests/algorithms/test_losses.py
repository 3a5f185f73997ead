"""Each loss and its gradients against TorchRL's class, or a formula written out where that departs.

The batch has three action dimensions, a terminal row and a cut row, and targets that differ from
their networks.
"""

import copy
import functools
import math

import pytest
import torch
from tensordict import TensorDict, TensorDictBase
from tensordict.nn import ProbabilisticTensorDictModule as Sampling
from tensordict.nn import ProbabilisticTensorDictSequential as Stochastic
from tensordict.nn import TensorDictModule
from torch import nn
from torch.distributions import Categorical
from torch.testing import assert_close
from torchrl import data, objectives
from torchrl.modules import IndependentNormal, QValueActor, TanhNormal
from torchrl.objectives import value as estimators

import refrl
from refrl.accelerate.function import Accelerator
from tests.harness import SCRIPTS, compose

pytestmark = pytest.mark.filterwarnings("ignore:No target network updater")

ROWS, GAMMA = 6, 0.9
OBSERVATIONS, BOX, CHOICE = data.Unbounded((4,)), data.Bounded(-1, 1, (3,)), data.Categorical(3)


def make(script, name, actions, *overrides):
    cfg = compose(script, "network.hidden_sizes=[8,8]", f"loss.gamma={GAMMA}", *overrides)
    torch.manual_seed(0)
    agent = getattr(SCRIPTS[script].module, name)(OBSERVATIONS, actions, cfg)
    with torch.no_grad():
        for weight in agent.parameters():
            weight += 0.2 * torch.randn_like(weight)
    terminated, truncated = torch.arange(ROWS)[:, None] == 1, torch.arange(ROWS)[:, None] == 3
    outcome = {"terminated": terminated, "truncated": truncated, "done": terminated | truncated}
    outcome |= {"observation": torch.randn(ROWS, 4), "reward": 2 * torch.randn(ROWS, 1)}
    fields = {"observation": torch.randn(ROWS, 4), "action": actions.rand((ROWS,)), "next": outcome}
    fields |= {"steps_to_next_obs": torch.ones(ROWS, 1).long(), "priority_weight": torch.ones(ROWS)}
    return agent, TensorDict(fields, [ROWS])


class Apply(nn.Module):
    def __init__(self, module, function):
        super().__init__()
        self.module, self.function = module, function

    def forward(self, *inputs):
        return self.function(self.module, *inputs)


def keyed(module, function, inputs, outputs):
    return TensorDictModule(Apply(module, function), inputs, outputs)


def stochastic(module, function, distribution, names=("loc", "scale"), key="observation"):
    sampling = Sampling(
        list(names), ["action"], distribution_class=distribution, return_log_prob=True
    )
    return Stochastic(keyed(module, function, [key], list(names)), sampling)


def q_functions(critics):
    def q(net, observation, action):
        return net(torch.cat([observation, action], -1))

    keys = ["observation", "action"], ["state_action_value"]
    return [keyed(copy.deepcopy(critic), q, *keys) for critic in critics]


def q_tables(critics, key):
    return [keyed(copy.deepcopy(c), lambda net, x: net(x), ["observation"], [key]) for c in critics]


def in_order(params):
    return [value for _, value in sorted(params.items(True, True))]


def stacked(values_of, modules):
    """Per-module tensors in the layout of TorchRL's stacked parameters."""
    named = [sorted(module.named_parameters()) for module in modules]
    return [torch.stack([values_of(p) for _, p in same]) for same in zip(*named, strict=True)]


def prepare(loss, **targets):
    loss.make_value_estimator(gamma=GAMMA)
    for name, ours in targets.items():
        sources = ours if isinstance(ours, nn.ModuleList | list) else [ours]
        for theirs, value in zip(
            in_order(getattr(loss, name)), stacked(torch.clone, sources), strict=True
        ):
            theirs.data.copy_(value.reshape(theirs.shape))
    return loss


def seeded(function, *args):
    torch.manual_seed(1)
    result = function(*[arg.clone() if isinstance(arg, TensorDict) else arg for arg in args])
    return result[0] if isinstance(result, tuple) else result


def assert_same(ours, modules, theirs, params):
    """Equal values, and equal gradients that are not all zero."""
    assert_close(ours, theirs.mean(), atol=1e-5, rtol=1e-4)
    modules = modules if isinstance(modules, nn.ModuleList | list) else [modules]

    def gradient(loss, param):
        return torch.autograd.grad(loss, param, retain_graph=True, materialize_grads=True)[0]

    actual = stacked(lambda param: gradient(ours, param), modules)
    if isinstance(params, TensorDictBase):
        expected = [gradient(theirs.mean(), param) for param in in_order(params)]
    else:
        expected = stacked(lambda param: gradient(theirs.mean(), param), modules)
    assert any(gradient.abs().max() > 1e-3 for gradient in actual)
    assert_close(
        [g.flatten() for g in actual], [g.flatten() for g in expected], atol=1e-5, rtol=1e-3
    )


def on_policy_modules(network, actions, key):
    def parameters(net, state):
        policy = net.policy_and_value(state)[0].base_dist
        return (policy.loc, policy.scale) if actions is BOX else policy.logits

    kind = (IndependentNormal, ("loc", "scale")) if actions is BOX else (Categorical, ("logits",))
    critic = keyed(
        network, lambda net, state: net.policy_and_value(state)[1], [key], ["state_value"]
    )
    return stochastic(network, parameters, *kind, key=key), critic


def ppo_and_reference(actions):
    agent, batch = make("ppo", "PPO", actions, "loss.normalize_advantage=false")
    batch["state"] = batch["observation"]
    with torch.no_grad():
        policy, value = agent.network.policy_and_value(batch["state"])
        batch["action_log_prob"] = policy.log_prob(batch["action"]) + torch.linspace(
            -0.5, 0.5, ROWS
        )
        batch["state_value"] = value + torch.linspace(-0.5, 0.5, ROWS)[:, None]
    batch["advantage"], batch["value_target"] = torch.randn(2, ROWS, 1)
    options = {
        "loss_critic_type": "l2",
        "critic_coeff": 0.5,
        "entropy_coeff": 1.0,
        "clip_value": True,
    }
    modules = on_policy_modules(agent.network, actions, "state")
    return (
        agent,
        batch,
        objectives.ClipPPOLoss(*modules, clip_epsilon=0.2, functional=False, **options),
    )


@pytest.mark.parametrize("actions", [BOX, CHOICE], ids=["continuous", "discrete"])
def test_ppo(actions):
    agent, batch, reference = ppo_and_reference(actions)
    ours, theirs, network = agent.losses(batch), reference(batch.clone()), agent.network
    assert_same(ours["loss/actor"], network, theirs["loss_objective"], network)
    assert_same(ours["loss/value"], network, theirs["loss_critic"], network)
    assert_same(-ours["train/entropy"], network, theirs["loss_entropy"], network)

    agent.cfg.loss.normalize_advantage = True
    standardised = agent.losses(batch)["loss/actor"]
    advantage = batch["advantage"].numpy()
    batch["advantage"] = (advantage - advantage.mean()) / advantage.std()
    assert_same(standardised, network, reference(batch.clone())["loss_objective"], network)


def test_ppo_first_ratio_is_one_and_its_advantages_are_gae(train):
    task = SCRIPTS["ppo"].on("Noise")
    run = train(
        "ppo", *task, "optim.lr=0", "env.num_envs=2", "network.normalize_observations=false"
    )
    agent, steps = run.parts["agent"], run.batches[-1]
    assert steps["action"].abs().max() > 1, "actions beyond the bounds are stored unclipped"
    assert max(run.column("train/approx_kl")) < 1e-6
    assert steps["next", "terminated"].any() or steps["next", "truncated"].any()
    critic = on_policy_modules(agent.network, BOX, "observation")[1]
    expected = estimators.GAE(gamma=0.99, lmbda=0.95, value_network=critic)(
        steps.exclude("state_value")
    )
    keys = "advantage", "value_target"
    assert_close(
        agent.with_advantages(steps).select(*keys).to_dict(), expected.select(*keys).to_dict()
    )


@pytest.mark.parametrize("actions", [BOX, CHOICE], ids=["continuous", "discrete"])
@pytest.mark.parametrize(
    "preset, estimator",
    [
        ("openai", estimators.TD1Estimator),
        ("null", functools.partial(estimators.GAE, lmbda=0.95)),
    ],
)
def test_a2c(actions, preset, estimator):
    settings = ["network.normalize_observations=false", f"preset={preset}"]
    agent, steps = make("a2c", "A2C", actions, *settings)
    steps, network = steps.reshape(2, 3), agent.network
    following = steps["observation"].roll(-1, 1)
    steps["next", "observation"] = following.where(~steps["next", "done"], 1 - following)
    actor, critic = on_policy_modules(network, actions, "observation")
    options = {"loss_critic_type": "l2", "critic_coeff": 1.0, "entropy_coeff": 1.0}
    with torch.no_grad():
        scored = estimator(gamma=GAMMA, value_network=critic)(steps.clone())
    ours, theirs = (
        agent.losses(steps),
        objectives.A2CLoss(actor, critic, functional=False, **options)(scored),
    )
    assert_same(ours["loss/actor"], network, theirs["loss_objective"], network)
    assert_same(ours["loss/value"], network, theirs["loss_critic"], network)
    assert_same(-ours["train/entropy"], network, theirs["loss_entropy"], network)


def test_a2c_scales_the_targets_of_its_critic_and_not_its_advantages():
    scaled, steps = make("a2c", "A2C", BOX, "reward.normalize=targets")
    plain, _ = make("a2c", "A2C", BOX, "reward.normalize=false")
    steps = steps.reshape(2, 3)
    scaled.targets.update(torch.tensor([1.0, 7.0]).repeat(500))  # a mean of 4, a deviation of 3
    plain.network.load_state_dict(scaled.network.state_dict())
    for weight in plain.network.value_head.parameters():
        weight.data *= 3
    ours, theirs = scaled.losses(steps), plain.losses(steps)
    assert_close(ours["loss/actor"], theirs["loss/actor"])
    assert_close(9 * ours["loss/value"], theirs["loss/value"])

    steps["next", "terminated"][:] = steps["next", "done"][:] = True  # the target is the reward
    fresh, _ = make("a2c", "A2C", BOX, "reward.normalize=targets")
    fresh.losses(steps)
    spread = steps["next", "reward"].var(correction=0).item()
    assert fresh.targets.var.item() == pytest.approx(spread, rel=1e-3)


@pytest.mark.parametrize("length", [5, 200])
@pytest.mark.parametrize("method", ["gae", "td0", "td1", "td_lambda"])
def test_advantages_equal_the_estimator_of_that_name(method, length):
    torch.manual_seed(0)
    value, next_value, reward = torch.randn(3, 2, length, 1)
    terminated, truncated = torch.rand(2, 2, length, 1) < 0.15
    done = terminated | truncated
    next_value = torch.where(done, next_value, value.roll(-1, 1))
    outcome = {"reward": reward, "terminated": terminated, "done": done, "state_value": next_value}
    steps = TensorDict({"state_value": value, "next": outcome}, [2, length])
    reference = {
        "gae": estimators.GAE(gamma=GAMMA, lmbda=0.8, value_network=None, vectorized=False),
        "td0": estimators.TD0Estimator(gamma=GAMMA, value_network=None),
        "td1": estimators.TD1Estimator(gamma=GAMMA, value_network=None),
        "td_lambda": estimators.TDLambdaEstimator(gamma=GAMMA, lmbda=0.8, value_network=None),
    }[method](steps.clone())
    ours = refrl.estimate_advantage(steps, value, next_value, method, GAMMA, 0.8)
    assert_close(ours, (reference["advantage"], reference["value_target"]), atol=1e-5, rtol=1e-4)


def sac_and_reference():
    agent, batch = make("sac", "SAC", BOX)

    def parameters(actor, observation):
        mean, scale = actor.net(observation).chunk(2, -1)
        return mean, nn.functional.softplus(scale) + 1e-5

    actor = stochastic(agent.actor, parameters, TanhNormal)
    options = {
        "loss_function": "l2",
        "action_spec": BOX,
        "alpha_init": agent.log_alpha.exp().item(),
    }
    reference = objectives.SACLoss(actor, q_functions(agent.critics), **options)
    return agent, batch, prepare(reference, target_qvalue_network_params=agent.target_critics)


def test_sac():
    agent, batch, reference = sac_and_reference()
    batch["steps_to_next_obs"] = torch.tensor([1, 2, 3] * 2)[:, None]
    halved = 0.5 * seeded(reference.qvalue_v2_loss, batch)
    assert_same(
        seeded(agent.critic_loss, batch), agent.critics, halved, reference.qvalue_network_params
    )
    theirs = seeded(reference.actor_loss, batch)
    assert_same(seeded(agent.actor_loss, batch), agent.actor, theirs, agent.actor)

    # TorchRL writes this loss on log alpha and the paper on alpha: the gradients differ by alpha.
    assert agent.target_entropy == reference.target_entropy == -3
    log_prob = torch.randn(ROWS)
    agent.alpha_loss(-log_prob.mean()).backward()
    reference.alpha_loss(log_prob).mean().backward()
    assert_close(agent.log_alpha.grad, agent.log_alpha.exp() * reference.log_alpha.grad)


def with_torchrls_class(name):
    """An agent whose update uses TorchRL's loss, and a batch."""
    agent, batch, loss = ppo_and_reference(BOX) if name == "ppo" else sac_and_reference()
    if name == "ppo":
        names = {"loss/actor": "loss_objective", "loss/value": "loss_critic"}
        names["train/entropy"] = "entropy"
        agent.losses = lambda batch: {
            ours: terms[key] for terms in [loss(batch)] for ours, key in names.items()
        }
    else:
        agent.loss, agent.critics = loss, loss.qvalue_network_params
        agent.target_critics = nn.ParameterList(
            nn.Parameter(t, False) for t in loss.target_qvalue_network_params.values(True, True)
        )
        agent.critic_optimizer = refrl.Adam(list(agent.critics.parameters()), 1e-2)
        agent.critic_loss = lambda batch: loss.qvalue_v2_loss(batch)[0].mean()
        agent.actor_loss = lambda batch: (loss.actor_loss(batch)[0].mean(), torch.zeros(()))
    return agent, batch


@pytest.mark.parametrize("name", ["ppo", "sac"])
def test_torchrls_class_can_be_swapped_into_the_update_and_still_be_captured(
    name, uncompiled_graphs
):
    def trained(accelerator):
        agent, batch = with_torchrls_class(name)
        update = accelerator(agent.update)
        return [update(batch.clone()) for _ in range(20)], list(agent.parameters())

    accelerator = Accelerator(compile=True)
    assert_close(trained(accelerator), trained(Accelerator(compile=False)), atol=1e-4, rtol=1e-3)
    assert accelerator.compiled


def test_discrete_sac():
    agent, batch = make("discrete_sac", "DiscreteSAC", CHOICE)
    actor = stochastic(agent.actor, lambda actor, x: actor.logits(x), Categorical, ["logits"])
    options = {"action_space": "categorical", "num_actions": 3, "loss_function": "l2"}
    reference = objectives.DiscreteSACLoss(
        actor,
        q_tables(agent.critics, "action_value"),
        alpha_init=agent.log_alpha.exp().item(),
        **options,
    )
    prepare(reference, target_qvalue_network_params=agent.target_critics)
    theirs, (actor_loss, entropy) = reference(batch.clone()), agent.actor_loss(batch)
    assert_same(
        agent.critic_loss(batch),
        agent.critics,
        theirs["loss_qvalue"],
        reference.qvalue_network_params,
    )
    assert_same(actor_loss, agent.actor, theirs["loss_actor"], agent.actor)
    assert_close(agent.alpha_loss(entropy), theirs["loss_alpha"])
    assert agent.target_entropy == pytest.approx(0.98 * math.log(3))


@pytest.mark.parametrize("double, dueling, huber", [(False, False, False), (True, True, True)])
def test_dqn(double, dueling, huber):
    options = [f"loss.double={double}", f"network.dueling={dueling}", f"loss.huber={huber}"]
    agent, batch = make("dqn", "DQN", CHOICE, *options)
    batch["steps_to_next_obs"] = torch.tensor([1, 2, 3] * 2)[:, None]
    values = Apply(agent.network, lambda net, x: net.values(x))
    reference = objectives.DQNLoss(
        QValueActor(values, in_keys=["observation"], spec=CHOICE),
        loss_function="smooth_l1" if huber else "l2",
        double_dqn=double,
        action_space="categorical",
    )
    prepare(reference, target_value_network_params=agent.target)
    theirs = batch.clone()  # each side writes its own td_error; TorchRL's is squared
    assert_same(agent.q_loss(batch)[0], agent.network, reference(theirs)["loss"], agent.network)
    assert_close(batch["td_error"].square(), theirs["td_error"].squeeze(-1))
    if dueling:
        network, x = agent.network, batch["observation"]
        assert_close(network.values(x).mean(-1, keepdim=True), network.value_head(network.trunk(x)))


def test_pqn_regresses_on_the_lambda_return_of_the_best_legal_values():
    agent, batch = make("pqn", "PQN", CHOICE, "loss.lmbda=0.6")
    batch["observation"][1:] = torch.where(
        batch["next", "done"][:-1], batch["observation"][1:], batch["next", "observation"][:-1]
    )
    batch["action_mask"] = batch["next", "action_mask"] = torch.tensor([[True, False, True]] * ROWS)
    with torch.no_grad():
        batch.update(agent.explore(batch["observation"], batch["action_mask"]))
        best = agent.network.values(batch["next", "observation"])[:, [0, 2]].amax(1)
    reward, targets = batch["next", "reward"][:, 0], torch.zeros(ROWS)
    for t in reversed(range(ROWS)):  # row 1 is terminal, and row 3 is cut
        following = best[t] if t in (3, ROWS - 1) else 0.4 * best[t] + 0.6 * targets[t + 1]
        targets[t] = reward[t] + GAMMA * following * (t != 1)
    rollout = agent.with_targets(batch[None])[0]
    assert_close(rollout["target"][:, 0], targets)
    q = agent.network.values(batch["observation"])[range(ROWS), batch["action"]]
    assert_close(agent.update(rollout)["loss/critic"], (q - targets).square().mean() / 2)


def test_pqns_radam_is_torchs():
    torch.manual_seed(0)
    networks = [ours := nn.Linear(3, 2), theirs := copy.deepcopy(ours)]
    radam = SCRIPTS["pqn"].module.RAdam(ours, 0.01), torch.optim.RAdam(theirs.parameters(), 0.01)
    for x in torch.randn(40, 8, 3):
        for network, optimizer in zip(networks, radam, strict=True):
            refrl.descend(optimizer, (network(x) - 1).square().mean())
        assert_close(ours.weight, theirs.weight)


@pytest.mark.parametrize("preset", ["null", "original"])
def test_ddpg(preset):
    agent, batch = make("ddpg", "DDPG", BOX, f"preset={preset}")
    actor = TensorDictModule(agent.actor, ["observation"], ["action"])
    critic = TensorDictModule(agent.critic, ["observation", "action"], ["state_action_value"])
    reference = objectives.DDPGLoss(actor, critic, delay_actor=True)
    prepare(
        reference,
        target_actor_network_params=agent.target_actor,
        target_value_network_params=agent.target_critic,
    )
    theirs = reference(batch.clone())
    assert_same(agent.critic_loss(batch), agent.critic, theirs["loss_value"], agent.critic)
    assert_same(agent.actor_loss(batch), agent.actor, theirs["loss_actor"], agent.actor)


def test_ddpg_noise_is_ornstein_uhlenbeck_and_restarts_with_the_episode():
    agent, _ = make("ddpg", "DDPG", BOX, "preset=original", "env.num_envs=2")
    agent.noise.fill_(1)
    seeded(agent.explore, torch.zeros(2, 4), torch.tensor([[False], [True]]))
    assert_close(agent.noise, torch.tensor([[0.85], [0]]) + 0.2 * seeded(torch.randn, 2, 3))


def test_td3():
    agent, batch = make("td3", "TD3", BOX, "loss.target_noise=0.6")
    actor = TensorDictModule(agent.actor, ["observation"], ["action"])
    reference = objectives.TD3Loss(
        actor, q_functions(agent.critics), bounds=(-1.0, 1.0), policy_noise=0.6, loss_function="l2"
    )
    prepare(
        reference,
        target_actor_network_params=agent.target_actor,
        target_qvalue_network_params=agent.target_critics,
    )
    theirs = seeded(reference.value_loss, batch)
    assert_same(
        seeded(agent.critic_loss, batch), agent.critics, theirs, reference.qvalue_network_params
    )
    assert_same(
        agent.actor_loss(batch), agent.actor, seeded(reference.actor_loss, batch), agent.actor
    )


def squashed(actor, observation, noise):
    """A tanh-Gaussian sample and its log-density, by the change of variables."""
    mean, log_std = actor.net(observation).double().chunk(2, -1)
    action = (mean + log_std.exp() * noise).tanh()
    log_density = -0.5 * noise**2 - log_std - 0.5 * math.log(2 * math.pi) - (1 - action**2).log()
    return action.float(), log_density.sum(-1, keepdim=True).float()


def bootstrap(batch, next_value):
    return batch["next", "reward"] + GAMMA * (torch.arange(ROWS) != 1)[:, None] * next_value


def test_redq():
    """By hand: `REDQLoss` draws its subset and its noise in another order, and clamps alpha."""
    agent, batch = make("redq", "REDQ", BOX)
    alpha, observation, following = (
        agent.log_alpha.exp().item(),
        batch["observation"],
        batch["next", "observation"],
    )

    def member(ensemble, i, observation, action):
        (w1, w2, w3), (b1, b2, b3) = ensemble.weights, ensemble.biases
        return (
            (torch.cat([observation, action], 1) @ w1[i] + b1[i]).relu() @ w2[i] + b2[i]
        ).relu() @ w3[i] + b3[i]

    with torch.no_grad():
        first, second = seeded(torch.rand, 10).argsort()[-2:]
        action, log_prob = squashed(agent.actor, following, torch.randn(ROWS, 3))
        pair = [member(agent.target_critics, i, following, action) for i in (first, second)]
        target = bootstrap(batch, torch.minimum(*pair) - alpha * log_prob)
    errors = [member(agent.critics, i, observation, batch["action"]) - target for i in range(10)]
    expected = sum(error.square().mean() for error in errors)
    assert_same(seeded(agent.critic_loss, batch), agent.critics, expected, agent.critics)

    action, log_prob = squashed(agent.actor, observation, seeded(torch.randn, ROWS, 3))
    mean_q = sum(member(agent.critics, i, observation, action) for i in range(10)) / 10
    assert_same(
        seeded(agent.actor_loss, batch), agent.actor, alpha * log_prob - mean_q, agent.actor
    )


def test_redq_draws_every_pair_of_critics():
    agent, batch = make("redq", "REDQ", BOX, "network.num_critics=4")
    subsets = []
    agent.target_critics.register_forward_hook(
        lambda _, args, __: subsets.append(frozenset(args[2].tolist()))
    )
    for _ in range(60):
        agent.td_target(batch)
    assert len(set(subsets)) == math.comb(4, 2)


@pytest.mark.parametrize("actions", [BOX, CHOICE], ids=["continuous", "discrete"])
def test_iql(actions):
    name = ("iql", "IQL") if actions is BOX else ("discrete_iql", "DiscreteIQL")
    agent, batch = make(*name, actions, "loss.inverse_temperature=6")
    value = TensorDictModule(agent.value, ["observation"], ["state_value"])
    options = {"value_network": value, "loss_function": "l2", "temperature": 6, "expectile": 0.7}
    if actions is BOX:
        actor = stochastic(
            agent.actor,
            lambda a, x: (a.net(x).tanh(), a.log_std.exp().expand(ROWS, 3)),
            IndependentNormal,
        )
        reference = objectives.IQLLoss(actor, q_functions(agent.critics), **options)
    else:
        actor = stochastic(agent.actor, lambda actor, x: actor.logits(x), Categorical, ["logits"])
        tables = q_tables(agent.critics, "state_action_value")
        reference = objectives.DiscreteIQLLoss(actor, tables, action_space="categorical", **options)
    prepare(reference, target_qvalue_network_params=agent.target_critics)
    theirs, q = (
        reference(batch.clone()),
        agent.target_critics(batch["observation"], batch["action"]).amin(0),
    )
    assert_same(agent.value_loss(batch, q), agent.value, theirs["loss_value"], agent.value)
    assert_same(agent.actor_loss(batch, q), agent.actor, theirs["loss_actor"], agent.actor)
    assert_same(
        agent.critic_loss(batch),
        agent.critics,
        theirs["loss_qvalue"],
        reference.qvalue_network_params,
    )


def test_cql():
    """By hand: `CQLLoss` draws its proposals in another order."""
    agent, batch = make("cql", "CQL", BOX, "loss.num_actions=4")
    observation, following = batch["observation"], batch["next", "observation"]
    with torch.no_grad():
        next_action, _ = squashed(agent.actor, following, seeded(torch.randn, ROWS, 3))
        target = bootstrap(batch, agent.target_critics(following, next_action).amin(0))
        proposals = [
            (action, 3 * math.log(0.5)) for action in torch.empty(4, ROWS, 3).uniform_(-1, 1)
        ]
        for source in (observation, following):
            proposals += [squashed(agent.actor, source, noise) for noise in torch.randn(4, ROWS, 3)]
    q = agent.critics(observation, batch["action"])
    total = sum(
        (agent.critics(observation, action) - density).exp() for action, density in proposals
    )
    torch.manual_seed(1)
    bellman_loss, penalty = agent.critic_losses(batch)
    assert_same(bellman_loss, agent.critics, (q - target).square().sum(0), agent.critics)
    assert_same(penalty.sum(), agent.critics, 5 * (total.log() - q).sum(0), agent.critics)

    alpha = agent.log_alpha.exp().item()
    action, log_prob = squashed(agent.actor, observation, seeded(torch.randn, ROWS, 3))
    expected = alpha * log_prob - agent.critics(observation, action).amin(0)
    assert_same(seeded(agent.actor_loss, batch, False), agent.actor, expected, agent.actor)
    mean, log_std = agent.actor.net(observation).chunk(2, -1)
    _, likelihood = squashed(
        agent.actor, observation, (batch["action"].atanh() - mean) / log_std.exp()
    )
    assert_same(
        seeded(agent.actor_loss, batch, True),
        agent.actor,
        alpha * log_prob - likelihood,
        agent.actor,
    )


@pytest.mark.parametrize("threshold, direction", [(-100, 1), (100, -1), ("null", 0)])
def test_cql_multiplier_rises_while_the_penalty_is_above_its_threshold(threshold, direction):
    agent, batch = make("cql", "CQL", BOX, f"loss.lagrange_threshold={threshold}")
    before = agent.log_multiplier.item()
    agent.update(batch)
    assert (agent.log_multiplier - before).sign() == direction


def test_discrete_cql():
    """By hand: `DiscreteCQLLoss` ignores its target network."""
    agent, batch = make("discrete_cql", "DiscreteCQL", CHOICE, "loss.penalty_weight=3")
    values, ours = agent.network.values(batch["observation"]), agent.losses(batch)
    target = bootstrap(
        batch, agent.target.values(batch["next", "observation"]).max(1, keepdim=True)[0]
    )
    error = values[range(ROWS), batch["action"]] - target[:, 0]
    assert_same(ours["loss/critic"], agent.network, error.square() / 2, agent.network)
    penalty = 3 * nn.functional.cross_entropy(values, batch["action"])
    assert_same(ours["loss/penalty"], agent.network, penalty, agent.network)


OFF_POLICY = {
    "sac": ("SAC", BOX, lambda agent, batch: agent.critic_loss(batch)),
    "discrete_sac": ("DiscreteSAC", CHOICE, lambda agent, batch: agent.critic_loss(batch)),
    "dqn": ("DQN", CHOICE, lambda agent, batch: agent.q_loss(batch)),
    "ddpg": ("DDPG", BOX, lambda agent, batch: agent.critic_loss(batch)),
    "td3": ("TD3", BOX, lambda agent, batch: agent.critic_loss(batch)),
    "redq": ("REDQ", BOX, lambda agent, batch: agent.critic_loss(batch)),
    "crossq": ("CrossQ", BOX, lambda agent, batch: agent.critic_loss(batch)),
    "td3_bc": ("TD3BC", BOX, lambda agent, batch: agent.critic_loss(batch)),
    "iql": ("IQL", BOX, lambda agent, batch: agent.critic_loss(batch)),
    "discrete_iql": ("DiscreteIQL", CHOICE, lambda agent, batch: agent.critic_loss(batch)),
    "cql": ("CQL", BOX, lambda agent, batch: agent.critic_losses(batch)),
    "discrete_cql": (
        "DiscreteCQL",
        CHOICE,
        lambda agent, batch: agent.losses(batch)["loss/critic"],
    ),
}


@pytest.mark.parametrize(
    "name",
    [name for name, script in SCRIPTS.items() if script.off_policy and not script.needs_goals],
)
def test_td_losses_weigh_each_row_and_discount_by_the_steps_taken(name):
    agent_class, actions, td_loss = OFF_POLICY[name]
    agent, batch = make(name, agent_class, actions)

    def loss(**fields):
        return seeded(td_loss, agent, batch.clone().update(fields))

    weights, by_row = (
        torch.rand(ROWS),
        torch.stack([loss(priority_weight=one) for one in torch.eye(ROWS)]),
    )
    assert len(by_row.unique()) == ROWS
    assert_close(loss(priority_weight=weights), weights @ by_row)
    three_steps = loss(steps_to_next_obs=torch.full((ROWS, 1), 3))
    (agent.cfg.loss if name == "dqn" else agent).gamma = GAMMA**3
    assert_close(three_steps, loss())


@pytest.mark.parametrize("centered, initial", [(False, 1.0), (True, 0.0)])
def test_rmsprop_has_epsilon_inside_the_root(centered, initial):
    weight = nn.Parameter(torch.zeros(()))
    optimizer = refrl.RMSprop([weight], 0.1, 0.9, 0.5, centered, initial)
    expected, square, mean = 0.0, initial, 0.0
    for gradient in (2.0, -1.0, 3.0):
        refrl.descend(optimizer, gradient * weight)
        square, mean = 0.9 * square + 0.1 * gradient**2, 0.9 * mean + 0.1 * gradient
        expected -= 0.1 * gradient / math.sqrt(square - centered * mean**2 + 0.5)
    assert weight.item() == pytest.approx(expected, rel=1e-5)


def test_a2cs_default_rmsprop_is_torchs_also_for_gradients_as_small_as_epsilon():
    torch.manual_seed(0)
    agent = SCRIPTS["a2c"].module.A2C(data.Unbounded(3), data.Bounded(-1, 1, (2,)), compose("a2c"))
    ours = list(agent.network.parameters())
    theirs = copy.deepcopy(ours)
    reference = torch.optim.RMSprop(theirs, lr=1e-3, alpha=0.99, eps=1e-5)
    for _ in range(3):
        for a, b in zip(ours, theirs, strict=True):
            a.grad = b.grad = 1e-4 * torch.randn_like(a)
        agent.optimizer.step()
        reference.step()
    torch.testing.assert_close(ours, theirs, atol=1e-6, rtol=0)
