"""Checks every value before a run starts, and makes counts of spellings such as 1e6."""

import math
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from omegaconf import DictConfig, OmegaConf

from refrl.base.errors import InputError, nearest, say
from refrl.base.settings import budget, flat


class Rule(NamedTuple):
    expected: str
    accepts: Callable[[Any], bool]
    whole: bool = False

    def __or__(self, other: "Rule") -> "Rule":
        def accepts(value: Any) -> bool:
            return self.accepts(value) or other.accepts(value)

        return Rule(f"{self.expected}, or {other.expected}", accepts, self.whole)


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and math.isfinite(value)


def _count(least: int) -> Rule:
    return Rule(f"a whole number from {least}", lambda v: type(v) is int and v >= least, True)


def _one_of(*choices: str) -> Rule:
    return Rule(" or ".join(choices), lambda value: value in choices)


NULL = Rule("null", lambda value: value is None)
FLAG = Rule("true or false", lambda value: type(value) is bool)
TEXT = Rule("text", lambda value: type(value) is str and value != "")
LIST = Rule("a list such as [a,b]", lambda value: type(value) is list)
NUMBER = Rule("a number", _is_number)
POSITIVE = Rule("a number above 0", lambda value: _is_number(value) and value > 0)
WEIGHT = Rule("a number from 0", lambda value: _is_number(value) and value >= 0)
SHARE = Rule("a number from 0 to 1", lambda value: _is_number(value) and 0 <= value <= 1)
SIZES = Rule(
    "a list of layer sizes such as [256,256]",
    lambda value: type(value) is list and bool(value) and all(map(_count(1).accepts, value)),
    True,
)
PROJECT = Rule("a name without / \\ # ? % :", lambda v: bool(re.fullmatch(r"[^/\\#?%:]+", str(v))))
DEVICE = Rule(
    "auto, cpu, cuda, cuda:N or mps",
    lambda value: bool(re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", str(value))),
)

# The shared vocabulary. Any other key need only have the type of its default.
_KEYS_BY_RULE = {
    _count(0): """seed env.workers collector.total_frames collector.init_random_frames
        optim.gradient_steps eval.interval eval.episodes checkpoint.interval logger.interval
        loss.cloning_steps exploration.anneal_frames""",
    _count(1): """threads env.num_envs env.frame_stack collector.frames_per_batch replay_buffer.size
        replay_buffer.n_step optim.batch_size optim.epochs optim.actor_delay checkpoint.keep
        loss.target_interval loss.num_actions loss.subset_size network.num_critics""",
    _count(1) | NULL: "env.max_episode_steps eval.max_episode_steps",
    SHARE: """loss.gamma loss.lmbda loss.tau loss.expectile eval.epsilon replay_buffer.beta
        reward.densify_discount exploration.epsilon exploration.epsilon_start
        exploration.epsilon_end exploration.theta
        optim.decay loss.target_entropy_share""",
    WEIGHT: """optim.lr optim.actor_lr optim.critic_lr optim.critic_weight_decay
        replay_buffer.alpha loss.entropy_coeff loss.critic_coeff loss.target_noise
        loss.target_noise_clip loss.inverse_temperature loss.penalty_weight exploration.sigma""",
    POSITIVE: "optim.utd_ratio optim.eps loss.clip_epsilon loss.initial_alpha loss.max_weight",
    POSITIVE | NULL: "optim.max_grad_norm",
    POSITIVE | _one_of("auto"): "reward.scale",
    NUMBER | NULL: "loss.lagrange_threshold",
    NUMBER | _one_of("auto"): "loss.target_entropy",
    NUMBER | LIST | NULL: "data.action_low data.action_high",
    FLAG: """eval.video replay_buffer.prioritized reward.densify env.clip_rewards
        env.terminal_on_life_loss""",
    FLAG | _one_of("auto"): "compile act_on_cpu env.restore checkpoint.replay",
    PROJECT: "logger.project",
    TEXT | NULL: "env.name resume init_from dataset replay_buffer.scratch_dir logger.group",
    LIST | NULL: "env.wrappers",
    SIZES: "network.hidden_sizes",
    DEVICE: "device replay_buffer.device",
    _one_of("fp32", "bf16"): "precision",
    _one_of("gymnasium", "ale", "dm_control", "torchrl"): "env.library",
    _one_of("csv", "wandb", "tensorboard"): "logger.backend",
    _one_of("online", "offline", "disabled"): "logger.mode",
    _one_of("gae", "td0", "td1", "td_lambda"): "loss.advantage",
}
RULES = {key: rule for rule, keys in _KEYS_BY_RULE.items() for key in keys.split()}
_RULE_BY_TYPE = {bool: FLAG, int: NUMBER._replace(whole=True), float: NUMBER, list: LIST}


def _as_whole(value: Any) -> Any:
    if type(value) is list:
        return [_as_whole(item) for item in value]
    return int(value) if type(value) is float and value.is_integer() else value


def check_values(cfg: DictConfig, defaults: dict[str, Any]) -> None:
    """Each value by itself. `defaults` holds the script's own values, by dotted key."""
    for section in {key.partition(".")[0] for key in defaults if "." in key}:
        if not isinstance(cfg.get(section), DictConfig):
            raise InputError(
                f"{section} is a section: set one of its keys, as {section}.KEY=VALUE."
            )
    if not isinstance(cfg.env.kwargs, DictConfig | None):
        raise InputError("env.kwargs is a mapping: write env.kwargs.KEY=VALUE.")
    for key, value in flat(cfg).items():
        rule = RULES.get(key) or _RULE_BY_TYPE.get(type(defaults.get(key)))
        if rule is None:
            continue
        if rule.whole:
            value = _as_whole(value)
            OmegaConf.update(cfg, key, value, merge=False)
        if not rule.accepts(value):
            hint = nearest(value, rule.expected.split(" or ")) if type(value) is str else ""
            if type(value) is str and re.fullmatch(r"-?[\d._]+", value):
                hint = " Write it without quotes."
            shown = "null" if value is None else value
            raise InputError(f"{key}={shown} is not valid: it must be {rule.expected}.{hint}")


def check_together(cfg: DictConfig) -> None:
    frames = cfg.collector.total_frames
    if cfg.env.name is None and (frames or not cfg.get("dataset")):
        raise InputError("env.name=null means no simulator, which suits only offline training.")
    if cfg.env.name == "auto" and not cfg.get("dataset"):
        raise InputError("dataset=null leaves no task. Name one with env=NAME or env.name=ID.")
    if not budget(cfg):
        key = "optim.gradient_steps" if cfg.get("dataset") else "collector.total_frames"
        raise InputError(f"{key}=0 leaves nothing to do. Set it to the budget.")
    if "replay_buffer" in cfg and frames:
        for key in ("optim.batch_size", "env.num_envs"):
            if (value := OmegaConf.select(cfg, key)) > cfg.replay_buffer.size:
                raise InputError(
                    f"{key}={value} is larger than replay_buffer.size={cfg.replay_buffer.size}. "
                    "Lower the one or raise the other."
                )
        if cfg.collector.init_random_frames >= frames:
            say(
                f"Warning: all {frames:,} frames fall within collector.init_random_frames, so "
                "nothing will be learned from them."
            )
