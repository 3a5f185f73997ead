"""TD3+BC, DroQ and CrossQ, against TorchRL's classes or torch's own layers."""

import copy

import numpy as np
import pytest
import torch
from tensordict.nn import TensorDictModule
from torch import nn
from torch.testing import assert_close
from torchrl import objectives

from refrl.accelerate.function import Accelerator
from tests.algorithms.test_losses import (
    BOX,
    ROWS,
    assert_same,
    bootstrap,
    in_order,
    make,
    prepare,
    q_functions,
    seeded,
    squashed,
    stacked,
)
from tests.harness import SCRIPTS

pytestmark = pytest.mark.filterwarnings("ignore:No target network updater")


def test_td3_bc_follows_torchrls_loss_update_for_update():
    agent, batch = make("td3_bc", "TD3BC", BOX, "optim.lr=0.01", "loss.tau=0.1")
    actor = TensorDictModule(copy.deepcopy(agent.actor), ["observation"], ["action"])
    loss = objectives.TD3BCLoss(
        actor, q_functions(agent.critics), bounds=(-1.0, 1.0), loss_function="l2"
    )
    targets = {"actor": agent.target_actor, "qvalue": agent.target_critics}
    prepare(loss, **{f"target_{name}_network_params": each for name, each in targets.items()})
    params = {name: in_order(getattr(loss, f"{name}_network_params")) for name in targets}
    optimizers = {name: torch.optim.Adam(each, 0.01) for name, each in params.items()}

    def step(name, value):
        optimizers[name].zero_grad()
        value.backward(inputs=params[name])
        optimizers[name].step()

    for number in range(1, 21):
        batch["observation"], batch["action"] = torch.randn(ROWS, 4), BOX.rand((ROWS,))
        batch["observation"] += number / 10
        seeded(agent.update_critics, batch)
        step("qvalue", seeded(loss.qvalue_loss, batch))
        if number % 2 == 0:
            agent.update_actor(batch)
            step("actor", seeded(loss.actor_loss, batch))
            for name in targets:
                following = in_order(getattr(loss, f"target_{name}_network_params"))
                for target, source in zip(following, params[name], strict=True):
                    target.data.lerp_(source.data, 0.1)
        ours = [*stacked(torch.clone, [agent.actor]), *stacked(torch.clone, agent.critics)]
        theirs = [*params["actor"], *params["qvalue"]]
        assert_close(*([p.flatten() for p in each] for each in (ours, theirs)), atol=1e-4, rtol=0)


def test_td3_bc_standardises_as_its_authors_do():
    normalize = make("td3_bc", "TD3BC", BOX)[0].normalize
    data = np.random.default_rng(0).normal([0, 1000, 0, 5], [1, 2, 1e-3, 0], (50, 4))
    normalize.update(torch.from_numpy(data))
    states = np.array([[100.0, 1001, 1e-3, 6]])
    expected = (states - data.mean(0)) / (data.std(0) + 1e-3)
    assert_close(normalize(torch.from_numpy(states)).numpy(), expected)


def test_droqs_critics_are_linear_dropout_norm_relu_each_with_its_own_weights_and_masks():
    agent, batch = make("redq", "REDQ", BOX, "preset=droq", "network.dropout=0.3")
    pair = batch["observation"], batch["action"]
    for critics in (agent.critics, agent.target_critics):
        masks = seeded(lambda: [nn.Dropout(0.3)(torch.ones(2, ROWS, 8)) for _ in range(2)])
        for i, actual in enumerate(seeded(critics, *pair)):
            x = torch.cat(pair, 1)
            for depth, mask in enumerate(masks):
                x = (x @ critics.weights[depth][i] + critics.biases[depth][i]) * mask[i]
                gain, shift = critics.gains[depth][i, 0], critics.shifts[depth][i, 0]
                x = nn.functional.layer_norm(x, [8], gain, shift).relu()
            assert_close(actual, x @ critics.weights[2][i] + critics.biases[2][i])


@pytest.mark.slow
def test_compiled_code_draws_new_dropout_masks_on_each_call():
    agent, batch = make("redq", "REDQ", BOX, "preset=droq", "network.dropout=0.3")
    accelerator, pair = Accelerator(compile=True), (batch["observation"], batch["action"])
    compiled = accelerator(lambda observation, action: agent.target_critics(observation, action))
    draws = torch.stack([compiled(*pair).clone() for _ in range(400)])
    assert accelerator.compiled and len(draws.flatten(1).unique(dim=0)) == 400
    eager = torch.stack([agent.target_critics(*pair) for _ in range(400)])
    assert ((draws.mean(0) - eager.mean(0)).abs() <= 5 * eager.std(0) / 200**0.5).all()


def renorm_and_gradient(layer, x):
    x, weights = x.clone().requires_grad_(), torch.linspace(-1, 2, x.numel()).view_as(x)
    y = layer(x)
    return y, torch.autograd.grad((weights * y).sum(), x)[0]


def test_renormalisation_is_batch_normalisation_until_it_is_warm_and_then_clips_its_correction():
    torch.manual_seed(0)
    layer, plain = SCRIPTS["crossq"].module.BatchRenorm(4, 3), nn.BatchNorm1d(4, 1e-3)
    # Within both limits; too narrow; too wide; too far.
    x = torch.randn(64, 4) * torch.tensor([1.5, 0.05, 9, 1]) + torch.tensor([1.0, 0, 0, 20])
    normal, gradient = renorm_and_gradient(plain, x)
    for _ in range(3):
        assert_close(renorm_and_gradient(lambda x: layer(x, True), x), (normal, gradient))
    moved = 1 - 0.99**3
    assert_close(layer.running_mean, moved * x.mean(0))
    assert_close(layer.running_var, 1 - moved + moved * x.var(0, correction=0))

    restored = SCRIPTS["crossq"].module.BatchRenorm(4, 3)
    restored.load_state_dict(layer.state_dict())
    running = restored(x, False).detach()
    assert restored.batches == 3
    y, warm_gradient = renorm_and_gradient(lambda x: restored(x, True), x)
    assert_close(y[:, 0], running[:, 0])  # unclipped, it equals inference
    r = y.std(0) / normal.std(0)
    assert_close(r[1:3], torch.tensor([1 / 3, 3]))
    assert y[:, 3].mean().item() == pytest.approx(5, abs=1e-4)
    assert_close(warm_gradient, gradient * r, atol=1e-4, rtol=1e-4)  # r and d are constants


def in_torchs_layers(network, training):
    layers = []
    for norm, linear in zip(network.norms, network.layers, strict=True):
        plain = nn.BatchNorm1d(len(norm.gain), 1e-3).train(training)
        plain.weight, plain.bias = norm.gain, norm.shift
        plain.running_mean, plain.running_var = norm.running_mean.clone(), norm.running_var.clone()
        layers += [plain, linear, nn.ReLU()]
    return nn.Sequential(*layers[:-1])


def test_crossq_uses_batch_statistics_only_in_the_network_that_learns():
    agent, batch = make("crossq", "CrossQ", BOX, "network.actor_sizes=[8,8]")
    state, following = batch["observation"], batch["next", "observation"]
    alpha, actor, noise = agent.log_alpha.exp().item(), nn.Module(), seeded(torch.randn, ROWS, 3)

    def counts():
        return [int(net.norms[0].batches) for net in (agent.actor.net, *agent.critics)]

    actor.net = in_torchs_layers(agent.actor.net, training=False)
    action, log_prob = (each.detach() for each in squashed(actor, following, noise))
    pairs = torch.cat([torch.cat([state, batch["action"]], 1), torch.cat([following, action], 1)])
    q = torch.stack([in_torchs_layers(critic, training=True)(pairs) for critic in agent.critics])
    target = bootstrap(batch, q[:, ROWS:].amin(0) - alpha * log_prob).detach()
    expected = (q[:, :ROWS] - target).square().sum(0) / 2
    assert_same(seeded(agent.critic_loss, batch), agent.critics, expected, agent.critics)
    assert counts() == [0, 1, 1]

    actor.net = in_torchs_layers(agent.actor.net, training=True)
    action, log_prob = squashed(actor, state, noise)
    pairs = torch.cat([state, action], 1)
    q = torch.stack([in_torchs_layers(critic, training=False)(pairs) for critic in agent.critics])
    expected = alpha * log_prob - q.amin(0)
    assert_same(seeded(agent.actor_loss, batch), agent.actor, expected, agent.actor)
    assert counts() == [1, 1, 1]
