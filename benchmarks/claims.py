"""The paper's other claims, each as a table and a plot."""

import argparse
import json
import statistics
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from benchmarks.harness import OUTPUTS, choices, command, percent, publish, sweep, timed
from bsde_rl import solve
from bsde_rl.equations import built_in
from bsde_rl.methods.actor_critic.newton import walk
from bsde_rl.noise import Noise
from bsde_rl.paths.grid import make_grid
from bsde_rl.paths.increments import stream
from bsde_rl.runs.formats import mean_and_spread
from bsde_rl.runs.plots import log_scale, panels
from bsde_rl.runs.sweep import summarise

SEEDS = (0, 1, 2)
EQUATIONS = ("hjb", "allen_cahn")


def _spread(numbers: list[float], as_percent: bool = False) -> str:
    if not numbers:
        return "never"
    return mean_and_spread(
        statistics.fmean(numbers), statistics.stdev(numbers) if len(numbers) > 1 else None, as_percent
    )


def figure2(folder: Path) -> None:
    """The read-out against iterations and seconds."""
    contenders = {
        "dbsde": ["model=dbsde"],
        "dbsde, data-driven start": ["model=dbsde", "model.start_range=null"],
        "actor_critic_paper": ["model=actor_critic_paper"],
        "actor_critic": ["model=actor_critic"],
    }
    rows = []
    with panels(folder / "figure2.png", 2, len(EQUATIONS)) as axes:
        for index, (label, overrides) in enumerate(contenders.items()):
            home = folder / f"runs{index}"
            runs = sweep(home, choices("pde", EQUATIONS), choices("seed", SEEDS), "threads=1", *overrides)
            for name, pair in zip(EQUATIONS, np.reshape(axes, (-1, 2)), strict=True):
                mine = [run for run in runs if run["pde"] == name]
                curves = [
                    pd.read_csv(home / run["folder"] / "history.csv").query("phase == 'training'") for run in mine
                ]
                together = pd.concat(curves).groupby("iteration", as_index=False)
                mean, value = together.mean(numeric_only=True), together["value"]
                for panel, along in zip(pair, ("iteration", "seconds"), strict=True):
                    panel.plot(mean[along], mean["value"], label=label)
                    panel.fill_between(mean[along], value.min()["value"], value.max()["value"], alpha=0.25)
                    panel.axhline(mine[0]["reference"], color="black", linewidth=0.6, linestyle="--")
                    panel.set(xlabel=along, ylabel="u(0, x0)", title=name)
                # The first report after which the read-out stays within 2% of the reference.
                far = [
                    (curve["value"] / mine[0]["reference"] - 1).abs()[::-1].cummax()[::-1] > 0.02 for curve in curves
                ]
                settled = [curve[~away].iloc[0] for curve, away in zip(curves, far, strict=True) if not away.all()]
                rows.append(
                    {
                        "pde": name,
                        "model": label,
                        "iterations to stay within 2%": _spread([float(event["iteration"]) for event in settled]),
                        "seconds to that": _spread([float(event["seconds"]) for event in settled]),
                        "seeds that got there": len(settled),
                        "final read-out's error": _spread(
                            [abs(run["network_value"] / run["reference"] - 1) for run in mine], True
                        ),
                    }
                )
        for panel in axes:
            log_scale(panel, "x")
        axes[2].legend(loc="upper right", fontsize=8)
    publish(folder / "figure2", sorted(rows, key=lambda row: EQUATIONS.index(row["pde"])))


def _formula(model: str, steps: int, dim: int) -> int | None:
    """The paper's equations (3) and (4)."""
    wide = dim + 10
    norms = 4 * wide + 2 * dim
    return {
        "actor_critic_paper": 2 * (wide + wide**2 + dim * wide) + norms,
        "dbsde": 1 + dim + (steps - 1) * (norms + 2 * dim * wide + wide**2),
    }.get(model)


def scaling(folder: Path) -> None:
    """Section 3.1: parameters, memory and time per iteration, each size in a process of its own."""
    models, numbers = ("dbsde", "actor_critic_paper", "actor_critic"), []
    for model in models:
        for steps, dim in ((10, 100), (20, 100), (80, 100), (20, 10), (20, 400)):
            home = folder / f"{model}-{steps}-{dim}"
            size = (f"model={model}", f"N={steps}", f"d={dim}", "model.iterations=60", "tolerance=0.1", "threads=1")
            process = timed(command("bsde-solve", *size, f"hydra.run.dir={home}"))
            history = pd.read_csv(home / "history.csv").query("phase == 'training' and iteration <= 60")
            pace = np.polyfit(history["iteration"], history["seconds"], 1)[0]
            numbers.append(
                {
                    "model": model,
                    "N": steps,
                    "d": dim,
                    "parameters": json.loads((home / "result.json").read_text())["parameters"],
                    "paper's formula": _formula(model, steps, dim),
                    "peak MB": round(process.megabytes),
                    "ms per iteration": round(1000 * pace, 1),
                }
            )
    frame = pd.DataFrame(numbers)
    with panels(folder / "scaling.png", 3, 2, width=3.6) as axes:
        for row, (along, fixed) in zip(np.reshape(axes, (2, 3)), (("N", "d == 100"), ("d", "N == 20")), strict=True):
            for panel, measure in zip(row, ("parameters", "peak MB", "ms per iteration"), strict=True):
                for model in models:
                    part = frame.query(f"{fixed} and model == @model").sort_values(along)
                    (line,) = panel.plot(part[along], part[measure], "o-", label=model)
                    if measure == "parameters":
                        panel.plot(part[along], part["paper's formula"], ":", color=line.get_color())
                log_scale(panel, "xy", part[along].tolist())
                panel.set(xlabel=along, title=measure + (" (dotted: formula)" if measure == "parameters" else ""))
        axes[1].legend()
    publish(folder / "scaling", numbers)


def start_range(folder: Path) -> None:
    """Section 3.3: DBSDE on hjb, at its published 2,000 iterations, from ranges near and far."""
    ranges = ["[-10,-9]", "[0,1]", "[4,5]", "[10,11]", "[30,31]", "null"]
    runs = sweep(
        folder / "runs", "model=dbsde", choices("model.start_range", ranges), choices("seed", SEEDS), "threads=1"
    )
    numbers = summarise(runs, ["model.start_range"], ("value", "relative_error"))
    numbers.sort(key=lambda row: json.loads(row["model.start_range"] or "[1e9]")[0])
    labels = [row["model.start_range"] or "from the data" for row in numbers]
    with panels(folder / "start_range.png", 1, width=6.5) as (axes,):
        for label, row in zip(labels, numbers, strict=True):
            errors = [
                100 * run["relative_error"]
                for run in runs
                if run["model.start_range"] == row["model.start_range"] and run["value"]
            ]
            axes.plot([label] * len(errors), errors, "o", color="C0")
        log_scale(axes, "y")
        axes.set(
            xlabel="initial range of Y0 (the answer is 4.59)",
            ylabel="relative error, %",
            title="DBSDE on hjb, one dot a seed",
        )
    shown = [
        {
            "initial range": label,
            "value": mean_and_spread(row["value_mean"], row["value_std"]),
            "relative error": mean_and_spread(row["relative_error_mean"], row["relative_error_std"], percent=True),
            "flagged": f"{row['failed'] + row['inaccurate']}/{row['runs']}",
        }
        for label, row in zip(labels, numbers, strict=True)
    ]
    publish(folder / "start_range", shown, numbers)


def _order(steps: list[int], biases: list[float], noises: list[float]) -> str:
    """Fitted only where the bias stands clear of the noise."""
    clear = [(n, abs(bias)) for n, bias, noise in zip(steps, biases, noises, strict=True) if abs(bias) > 3 * noise]
    return f"{-np.polyfit(*np.log(clear).T, 1)[0]:.2f}" if len(clear) > 1 else "below the noise"


def steps(folder: Path) -> None:
    """Error against N on allen_cahn: the paper's model, and the tuned estimate on one grid and extrapolated."""
    counts, equation = [2, 4, 8, 16, 32], built_in("allen_cahn")()
    truth = equation.reference()
    runs = sweep(
        folder / "runs",
        "pde=allen_cahn",
        "model=actor_critic_paper",
        choices("N", counts),
        choices("seed", SEEDS),
        "threads=1",
    )
    errors = {
        "actor_critic_paper": np.array([[run["value"] for run in runs if run["N"] == n] for n in counts]) / truth - 1
    }
    errors["actor_critic_paper, extrapolated"] = np.vstack(
        [np.full(len(SEEDS), np.nan), 2 * errors["actor_critic_paper"][1:] - errors["actor_critic_paper"][:-1]]
    )
    grids = np.zeros((len(counts), len(SEEDS)))
    for seed in SEEDS:
        critic = solve(equation, seed=seed).trained.critic
        for index, n in enumerate(counts):
            noise, start = Noise(critic.problem.device, seed, n), critic.problem.x0.repeat(1, 4096, 1)
            grid = make_grid(critic.problem, n)
            outcomes = [
                walk(critic, grid, start, stream(critic.problem, grid, 4096, noise))[0] for _ in range(max(4, 128 // n))
            ]
            grids[index, seed] = torch.cat([each.critic + each.correction for each in outcomes]).mean() / truth - 1
    errors["actor_critic, one grid"] = grids
    errors["actor_critic, extrapolated"] = np.vstack(
        [np.full((2, len(SEEDS)), np.nan), (8 * grids[2:] - 6 * grids[1:-1] + grids[:-2]) / 3]
    )
    rows = []
    with panels(folder / "steps.png", 1, width=6.5) as (axes,):
        for label, error in errors.items():
            bias, noise = error.mean(1), error.std(1, ddof=1) / len(SEEDS) ** 0.5
            (line,) = axes.plot(counts, 100 * abs(bias), "o-", label=label)
            axes.plot(counts, 100 * noise, ":", color=line.get_color())
            cells = {
                f"N = {n}": f"{percent(b)} ± {percent(s, 1)}" if b == b else ""
                for n, b, s in zip(counts, bias, noise, strict=True)
            }
            rows.append({"estimate": label} | cells | {"order": _order(counts, bias.tolist(), noise.tolist())})
        log_scale(axes, "xy", counts)
        axes.set(
            xlabel="N", ylabel="relative error, %", title="allen_cahn: bias (solid) and its standard error (dotted)"
        )
        axes.legend(fontsize=8, loc="upper left", bbox_to_anchor=(1, 1))
    publish(folder / "steps", rows)


def main() -> None:
    studies = {"figure2": figure2, "scaling": scaling, "start-range": start_range, "steps": steps}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies)
    name = parser.parse_args().study
    (OUTPUTS / name).mkdir(parents=True, exist_ok=True)
    studies[name](OUTPUTS / name)


if __name__ == "__main__":
    main()
