"""`hydra/sweeper=optuna`: looks for the settings with the highest score, by TPE."""

import json
import math
import sys
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import IntervalSweep, Override
from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn
from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig, OmegaConf

from refrl.base.errors import InputError, RunError, import_extra, say
from refrl.base.files import write_text
from refrl.launch import messages

MAX_CHOICES = 10_000


class Search(Sweeper):
    def __init__(self, n_trials: int, n_jobs: int | None, sampler: Any, params: Any) -> None:
        self._trials, self._at_once, self._seed = n_trials, n_jobs, sampler.seed
        self._ranges = [f"{key}={value}" for key, value in (params or {}).items()]

    def setup(
        self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig
    ) -> None:
        self.config, self.hydra_context = config, hydra_context
        self._launcher = Plugins.instance().instantiate_launcher(
            hydra_context=hydra_context, task_function=task_function, config=config
        )
        if self._at_once is None:
            is_serial = config.hydra.runtime.choices["hydra/launcher"] == "basic"
            jobs = OmegaConf.select(config, "hydra.launcher.n_jobs") or 0
            self._at_once = 1 if is_serial else jobs if jobs > 0 else 4
        counts = {
            "n_trials": (self._trials, 1),
            "n_jobs": (self._at_once, 1),
            "sampler.seed": (self._seed, 0),
        }
        for name, (value, least) in counts.items():
            if type(value) is not int or not least <= value < 2**32:
                raise InputError(
                    f"hydra.sweeper.{name}={value} is not a whole number from {least}."
                )

    def sweep(self, arguments: list[str]) -> None:
        assert self.config is not None and self._at_once
        optuna = import_extra("optuna", "optuna", "hydra/sweeper=optuna")
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        parsed = OverridesParser.create().parse_overrides([*self._ranges, *arguments])
        given = {override.get_key_element(): override for override in parsed}  # the last wins
        space = {k: _distribution(optuna, o) for k, o in given.items() if o.is_sweep_override()}
        fixed = [str(override.input_line) for key, override in given.items() if key not in space]
        if not space:
            raise InputError("There is nothing to search. Add 'optim.lr=interval(1e-4,1e-2)'.")
        if refused := [key for key in space if key.lstrip("+") in ("seed", "env", "env.name")]:
            raise InputError(f"A search over {refused[0]} finds luck or ease, not good settings.")
        if OmegaConf.select(self.config, "eval.episodes") == 0:
            raise InputError("A search needs a score, and eval.episodes=0 gives none.")

        sampler = optuna.samplers.TPESampler(seed=self._seed, constant_liar=True)
        study = optuna.create_study(direction="maximize", sampler=sampler)
        results: list[dict[str, Any]] = []
        for first in range(0, self._trials, self._at_once):
            trials = [study.ask(space) for _ in range(min(self._at_once, self._trials - first))]
            chosen = [[f"{key}={value}" for key, value in t.params.items()] for t in trials]
            jobs = [(*fixed, *settings) for settings in chosen]
            self.validate_batch_is_legal(jobs)
            returns = self._launcher.launch(jobs, initial_job_idx=first)
            for trial, settings, job in zip(trials, chosen, returns, strict=True):
                score = _score_of(job)
                study.tell(trial, -math.inf if score is None else score)
                results.append({"trial": trial.number, "score": score, "settings": settings})
            file = Path(self.config.hydra.sweep.dir, "search.json")
            write_text(file, json.dumps(results, indent=2) + "\n")
        _announce(results, fixed)


def _distribution(optuna: Any, override: Override) -> Any:
    kinds, sweep = optuna.distributions, override.value()
    try:
        if isinstance(sweep, IntervalSweep):
            is_whole = isinstance(sweep.start, int) and isinstance(sweep.end, int)
            kind = kinds.IntDistribution if is_whole else kinds.FloatDistribution
            return kind(sweep.start, sweep.end, log="log" in sweep.tags)
        texts = zip(range(MAX_CHOICES + 1), override.sweep_string_iterator(), strict=False)
        if len(choices := [text for _, text in texts]) > MAX_CHOICES:
            raise ValueError(f"that is more than {MAX_CHOICES:,} choices. Use interval()")
        return kinds.CategoricalDistribution(choices)
    except ValueError as error:
        raise InputError(f"{override.input_line}: {error}") from error


def _score_of(job: JobReturn) -> float | None:
    """None if it diverged. Any other failure would hit the next trial too, and ends the search."""
    try:
        score = job.return_value
    except messages.Reported as failure:
        if failure.args[1:] == ("diverged",):
            return None
        say(f"The search ends, because this trial failed: {' '.join(job.overrides or ())}")
        raise
    if score is None:
        raise InputError("A search needs a score, and a run without a simulator has none.")
    return score


def _announce(results: list[dict[str, Any]], fixed: list[str]) -> None:
    if not (scored := [result for result in results if result["score"] is not None]):
        raise RunError(f"All {len(results)} trials diverged.")
    best, diverged = max(scored, key=lambda result: result["score"]), len(results) - len(scored)
    print(f"Of {len(results)} trials, {diverged} diverged.", end=" ")
    print(f"The best, trial {best['trial']}, scored {best['score']:.1f}:")
    print(f"  {messages.train_command(Path(sys.argv[0]), *fixed, *best['settings'])}")
    print("The best of many scores is partly luck. Confirm it on new seeds.")
