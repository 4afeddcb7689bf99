"""Does the 95% interval hold? Solve many equations with known answers and count."""

import argparse
import json
import statistics
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.cases import CASES
from benchmarks.event_families import EVENT_FAMILIES, TUNED_EVENT_FAMILIES
from benchmarks.families import FAMILIES, Dice
from benchmarks.fresh_families import FRESH_FAMILIES
from benchmarks.harness import OUTPUTS, percent, publish, root_mean_square
from benchmarks.rough_families import ROUGH_FAMILIES
from bsde_rl import Equation, solve
from bsde_rl.analysis.references import references
from bsde_rl.files.atomic import write_json
from bsde_rl.runs.inputs import own_code
from bsde_rl.runs.plots import log_scale, panels

FOLDER = OUTPUTS / "calibration"
FIRST_SEED = 2000  # the defaults were chosen on lower seeds
# Random families, fixed cases, and how many draws of each family.
KINDS = {
    "fresh": (FRESH_FAMILIES, {}, 13),
    "events": (EVENT_FAMILIES, {}, 15),
    "tuned": (FAMILIES | ROUGH_FAMILIES | TUNED_EVENT_FAMILIES, CASES, 3),
}
EVERY_FAMILY = FAMILIES | ROUGH_FAMILIES | FRESH_FAMILIES | EVENT_FAMILIES | TUNED_EVENT_FAMILIES


def measure(equation: Equation, **options: Any) -> dict:
    """The miss and the interval are relative to the truth."""
    solution, truth = solve(equation, **options), references(equation)[0]
    heard = [0, *(event.seconds for event in solution.history), solution.seconds]
    record = {"status": solution.status, "seconds": solution.seconds, "miss": None, "interval": None}
    if solution.value is not None:
        scale = abs(truth) or 1.0
        record |= {"miss": (solution.value - truth) / scale, "interval": solution.error / scale}
    return record | {"work": solution.diagnostics.work, "silence": float(np.diff(heard).max())}


def run(name: str, seed: int) -> dict:
    """One solve, kept on disk so that the study resumes while the code is unchanged."""
    path = FOLDER / own_code()[:8] / f"{name}-{seed}.json"
    if not path.exists():
        torch.set_num_threads(1)
        path.parent.mkdir(parents=True, exist_ok=True)
        equation = EVERY_FAMILY[name](Dice(seed, name)) if name in EVERY_FAMILY else CASES[name]()
        write_json(path, {"name": name} | measure(equation, seed=seed))
    return json.loads(path.read_text())


def summary(label: str, runs: list[dict]) -> dict:
    valued = [run for run in runs if run["miss"] is not None]
    error, interval = (
        root_mean_square([run["miss"] for run in valued]),
        statistics.median(run["interval"] for run in valued),
    )
    return {
        "problems": label,
        "runs": len(runs),
        "ok": sum(run["status"] == "ok" for run in runs),
        "covered": sum(abs(run["miss"]) <= run["interval"] for run in valued),
        "worst miss / interval": f"{max(abs(run['miss']) / run['interval'] for run in valued):.2f}",
        "RMS error": percent(error),
        "median interval": percent(interval),
        "ratio": f"{interval / error:.1f}",
        "median s": f"{statistics.median(run['seconds'] for run in runs):.1f}",
        "most s": f"{max(run['seconds'] for run in runs):.1f}",
    }


def plot(path: Path, runs: list[dict]) -> None:
    miss, interval = np.array([[run["miss"], run["interval"]] for run in runs if run["miss"] is not None]).T
    with panels(path, 2) as (left, right):
        left.plot(100 * interval, 100 * abs(miss), ".", alpha=0.6)
        ends = 100 * np.array([interval.min(), interval.max()])
        left.plot(ends, ends, color="black", linewidth=0.8, label="error = interval")
        log_scale(left, "xy")
        left.set(xlabel="half-width of the interval, %", ylabel="actual error, %", title="One dot a run")
        left.legend()
        right.hist(miss / interval, np.linspace(-2, 2, 41))
        for edge in (-1, 1):
            right.axvline(edge, color="black", linewidth=0.8)
        right.set(xlabel="actual error / half-width", ylabel="runs", title="95% should lie between the lines")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", choices=KINDS)
    parser.add_argument("--draws", type=int, help="of each random family")
    parser.add_argument("--workers", type=int, default=1, help="more than one makes the times less exact")
    options = parser.parse_args()
    (families, cases, draws), name = KINDS[options.kinds], f"calibration_{options.kinds}"
    jobs = [(family, FIRST_SEED + index) for index in range(options.draws or draws) for family in families]
    jobs += [(case, FIRST_SEED) for case in cases]
    with ProcessPoolExecutor(options.workers, get_context("spawn")) as pool:
        runs = list(pool.map(run, *zip(*jobs, strict=True)))
    groups = {family: [run for run in runs if run["name"] == family] for family in families}
    groups |= {"fixed cases": [run for run in runs if run["name"] in cases], "all": runs}
    plot(FOLDER / f"{name}.png", runs)
    publish(FOLDER / name, [summary(label, members) for label, members in groups.items() if members])


if __name__ == "__main__":
    main()
