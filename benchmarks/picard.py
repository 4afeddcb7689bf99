"""Multilevel Picard: its two targets at d = 100, and how often its interval holds."""

import argparse
import statistics
import time
from typing import NamedTuple

import torch

from benchmarks.cases import CASES, TOO_HARD
from benchmarks.families import FAMILIES, draw
from benchmarks.harness import OUTPUTS, percent, publish
from bsde_rl import Equation, Picard, equations, solve
from bsde_rl.errors import InputError

FOLDER = OUTPUTS / "picard"
FIRST_SEED = 3000  # tuning used lower seeds
TARGETS = {"default_risk": equations.DefaultRisk, "allen_cahn": equations.AllenCahn}
OTHER_BENCHMARKS = {
    "hjb": equations.HJB,
    "barenblatt": equations.Barenblatt,
    "pricing_option": equations.PricingOption,
    "burgers": equations.Burgers,
    "reaction_diffusion": equations.ReactionDiffusion,
    "quadratic_gradients": equations.QuadraticGradients,
}
STATUSES = ("ok", "inaccurate", "failed", "refused")


class Run(NamedTuple):
    status: str
    seconds: float  # of CPU time
    miss: float | None = None  # this and the interval are relative to the reference
    interval: float | None = None


def run(equation: Equation, seed: int, tolerance: float, budget: float) -> Run:
    began = time.process_time()
    try:
        estimate = solve(equation, model=Picard(budget), tolerance=tolerance, seed=seed)
    except InputError:
        return Run("refused", time.process_time() - began)
    seconds, truth = time.process_time() - began, equation.reference()
    if estimate.value is None:
        return Run(estimate.status, seconds)
    if truth is None:  # there is no solution, so any value is a miss
        return Run(estimate.status, seconds, float("inf"), estimate.error)
    scale = abs(truth) or 1.0
    return Run(estimate.status, seconds, abs(estimate.value - truth) / scale, estimate.error / scale)


def summary(label: str, runs: list[Run]) -> dict:
    valued = [run for run in runs if run.miss is not None]
    return {
        "problems": label,
        **{status: sum(run.status == status for run in runs) for status in STATUSES},
        "covered": f"{sum(run.miss <= run.interval for run in valued)} of {len(valued)}",
        "worst miss / interval": f"{max(run.miss / run.interval for run in valued):.2f}" if valued else "",
        "worst miss": percent(max(run.miss for run in valued)) if valued else "",
        "median interval": percent(statistics.median(run.interval for run in valued)) if valued else "",
        "most s": f"{max(run.seconds for run in runs):.1f}",
    }


def targets(budget: float) -> list[dict]:
    seeds = range(FIRST_SEED, FIRST_SEED + 5)
    return [
        summary(f"{name} at {percent(tolerance)}", [run(make(), seed, tolerance, budget) for seed in seeds])
        for tolerance in (3e-3, 1e-3)
        for name, make in TARGETS.items()
    ]


def coverage(draws: int, tolerance: float, budget: float) -> list[dict]:
    """Every run has its own seed, or problems of one shape would all miss together."""
    seeds = iter(range(FIRST_SEED + 100, 10**9))
    groups = {name: [run(make(), next(seeds), tolerance, budget)] for name, make in OTHER_BENCHMARKS.items()}
    for name in FAMILIES:
        chosen = [next(seeds) for _ in range(draws)]
        groups[name] = [run(draw(name, seed), seed, tolerance, budget) for seed in chosen]
    for label, cases in (("fixed cases", CASES), ("too hard", TOO_HARD)):
        groups[label] = [run(make(), next(seeds), tolerance, budget) for make in cases.values()]
    groups["all"] = [run for runs in groups.values() for run in runs]
    return [summary(label, runs) for label, runs in groups.items()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["targets", "coverage"], nargs="?", default="targets")
    parser.add_argument("--budget", type=float, default=100.0)
    parser.add_argument("--tolerance", type=float, default=3e-3, help="in the coverage study")
    parser.add_argument("--draws", type=int, default=4, help="of each random family")
    options = parser.parse_args()
    torch.set_num_threads(1)
    if options.study == "targets":
        publish(FOLDER / "targets", targets(options.budget))
    else:
        publish(FOLDER / "coverage", coverage(options.draws, options.tolerance, options.budget))


if __name__ == "__main__":
    main()
