"""What is compared: the settings that all sides share, the length of each run and the targets."""

from dataclasses import dataclass, field

OURS = "refrl"
OURS_BF16 = "refrl bf16"
OURS_TWO_THREADS = "refrl, two threads"

MUJOCO_TASK = "HalfCheetah-v4"
OBSERVATION_SIZE = 17
ACTION_SIZE = 6
RANDOM_FRAMES = 1000


@dataclass(frozen=True)
class Row:
    """One line of the table. Lengths are in steps: frames, or updates for an offline row."""

    title: str
    algorithm: str
    # Our settings that the fields below do not give. The rest are the script's defaults.
    overrides: tuple[str, ...]
    # A whole number of collect-and-update cycles. Every length is a multiple of it.
    period: int
    # Untimed steps, which cover the random frames and all compilation.
    warm_up: int
    # Timed steps for each side: 4 to 5 seconds on one core of an AMD EPYC.
    windows: dict[str, int]
    # How many times faster than each peer we mean to be.
    targets: dict[str, float] = field(default_factory=dict)
    floor_target: float | None = None
    # Empty for the Nature CNN.
    hidden_sizes: tuple[int, ...] = (256, 256)
    # None where an update takes the whole rollout.
    batch_size: int | None = 256
    offline: bool = False
    # Of the observation and the action, for the floor.
    sizes: tuple[int, int] = (OBSERVATION_SIZE, ACTION_SIZE)

    def window(self, side: str, scale: float) -> int:
        return max(1, round(self.windows[side] * scale / self.period)) * self.period


def _off_policy(utd_ratio: int) -> tuple[str, ...]:
    return (
        f"env.name={MUJOCO_TASK}",
        f"collector.init_random_frames={RANDOM_FRAMES}",
        "collector.frames_per_batch=1",
        f"optim.utd_ratio={utd_ratio}",
    )


def _dqn(title: str, epsilon_start: float, target: float) -> Row:
    return Row(
        title,
        "dqn",
        (
            "env.name=CartPole-v1",
            f"collector.init_random_frames={RANDOM_FRAMES}",
            f"exploration.epsilon_start={epsilon_start}",
        ),
        period=1000,
        warm_up=RANDOM_FRAMES + 1000,
        windows={OURS: 65_000, "sb3": 20_000},
        targets={"sb3": target},
        hidden_sizes=(120, 84),
        batch_size=128,
        sizes=(4, 2),
    )


def _batched(num_envs: int, rollouts: dict[str, int], targets: dict[str, float]) -> Row:
    frames = 32 * num_envs
    return Row(
        f"PPO, {num_envs:,} CartPoles x 32 steps",
        "ppo",
        (
            "env.name=CartPole-v1",
            "env.batched=true",
            f"env.num_envs={num_envs}",
            f"collector.frames_per_batch={frames}",
            "optim.epochs=4",
            "loss.entropy_coeff=0.01",
        ),
        period=frames,
        warm_up=3 * frames,
        windows={side: count * frames for side, count in rollouts.items()},
        targets=targets,
        hidden_sizes=(64, 64),
        batch_size=frames // 8,
        sizes=(4, 2),
    )


ROWS = {
    "ppo": Row(
        "PPO, HalfCheetah",
        "ppo",
        (f"env.name={MUJOCO_TASK}", "env.num_envs=1", "collector.frames_per_batch=2048"),
        period=2048,
        warm_up=4096,
        windows={OURS: 43_008, "sb3": 8192, "sbx": 10_240},
        targets={"sb3": 6, "sbx": 3.5},
        hidden_sizes=(64, 64),
        batch_size=64,
    ),
    "masked": Row(
        "PPO with masks, Taxi",
        "ppo",
        (
            "env.name=Taxi-v4",
            "env.action_mask=action_mask",
            "collector.frames_per_batch=2048",
            "network.normalize_observations=false",
        ),
        period=2048,
        warm_up=4096,
        windows={OURS: 24_576, "sb3": 4096},
        targets={"sb3": 5},
        hidden_sizes=(64, 64),
        batch_size=64,
    ),
    "recurrent": Row(
        "Recurrent PPO, CartPole",
        "recurrent_ppo",
        (
            "env.name=CartPole-v1",
            "collector.frames_per_batch=256",
            "optim.epochs=20",
            "optim.sequence_length=32",
        ),
        period=256,
        warm_up=1024,
        windows={OURS: 8192, "sb3": 2048},
        targets={"sb3": 4},
        hidden_sizes=(64,),
    ),
    "batched": _batched(1024, {OURS: 25, "rejax": 20}, {"rejax": 1.2}),
    "batched_64": _batched(64, {OURS: 200}, {}),
    "batched_16k": _batched(16_384, {OURS: 2}, {}),
    "a2c": Row(
        "A2C, HalfCheetah, 1 env x 5 steps",
        "a2c",
        (
            f"env.name={MUJOCO_TASK}",
            "preset=openai",
            "env.num_envs=1",
            "collector.frames_per_batch=5",
        ),
        period=500,
        warm_up=500,
        windows={OURS: 27_000, "sb3": 6500},
        targets={"sb3": 9},
        hidden_sizes=(64, 64),
        batch_size=None,
    ),
    "dqn": _dqn("DQN, CartPole, batch 128 every 10 frames, epsilon 0.05", 0.05, target=6.5),
    "dqn_early": _dqn("The same, with epsilon falling from 1", 1, target=3.7),
    "sac": Row(
        "SAC, HalfCheetah",
        "sac",
        _off_policy(utd_ratio=1),
        period=25,
        warm_up=RANDOM_FRAMES + 25,
        windows={OURS: 725, "sb3": 275, "sbx": 575},
        targets={"sb3": 2.5, "sbx": 1.25},
    ),
    "sac_small": Row(
        "SAC, Pendulum, 64x64, batch 128",
        "sac",
        ("env.name=Pendulum-v1", *_off_policy(utd_ratio=1)[1:]),
        period=250,
        warm_up=RANDOM_FRAMES + 500,
        windows={OURS: 5000, "rltools": 8000},
        targets={"rltools": 1},
        hidden_sizes=(64, 64),
        batch_size=128,
        sizes=(3, 1),
    ),
    "td3": Row(
        "TD3, HalfCheetah, 256x256",
        "td3",
        _off_policy(utd_ratio=1),
        period=50,
        warm_up=RANDOM_FRAMES + 50,
        windows={OURS: 1100, "sb3": 400, "sbx": 850},
        targets={"sb3": 2.7, "sbx": 1.25},
    ),
    "ddpg": Row(
        "DDPG, HalfCheetah, 256x256",
        "ddpg",
        _off_policy(utd_ratio=1),
        period=50,
        warm_up=RANDOM_FRAMES + 50,
        windows={OURS: 1300, "sb3": 500},
        targets={"sb3": 2.5},
    ),
    "iql": Row(
        "IQL, batch 256",
        "iql",
        (f"env.name={MUJOCO_TASK}",),
        period=25,
        warm_up=25,
        windows={OURS: 800, "d3rlpy": 275},
        targets={"d3rlpy": 2.5},
        offline=True,
    ),
    "cql": Row(
        "CQL, batch 256",
        "cql",
        (f"env.name={MUJOCO_TASK}", "loss.cloning_steps=0"),
        period=2,
        warm_up=4,
        windows={OURS: 40, "d3rlpy": 20},
        targets={"d3rlpy": 2},
        hidden_sizes=(256, 256, 256),
        offline=True,
    ),
    "pong": Row(
        "PPO, Pong",
        "ppo",
        ("env=pong", "env.num_envs=8", "collector.frames_per_batch=1024"),
        period=1024,
        warm_up=1024,
        windows={OURS: 2048, "sb3": 1024},
        targets={"sb3": 2},
        hidden_sizes=(),
    ),
    "redq": Row(
        "REDQ, HalfCheetah",
        "redq",
        _off_policy(utd_ratio=20),
        period=2,
        warm_up=RANDOM_FRAMES + 4,
        windows={OURS: 22},
        floor_target=0.7,
    ),
}
