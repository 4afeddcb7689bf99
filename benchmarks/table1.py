"""The paper's Table 1, beside what all three models measure here."""

import argparse
import re
from dataclasses import replace

import torch

from benchmarks.harness import OUTPUTS, choices, percent, publish, sweep
from bsde_rl.checks.prepare import prepare
from bsde_rl.equations import built_in
from bsde_rl.methods.published.loss import start_without_actor
from bsde_rl.noise import Noise
from bsde_rl.paths.rollout import paths_from_x0
from bsde_rl.runs.formats import mean_and_spread
from bsde_rl.runs.sweep import summarise
from bsde_rl.settings import UNIFORM

MODELS = ("actor_critic", "actor_critic_paper", "dbsde")
# Seconds and relative error, as printed in the paper.
PAPER = {
    "hjb": {"actor_critic_paper": (3, 0.0022), "dbsde": (22, 0.0053)},
    "burgers": {"actor_critic_paper": (20, 0.034), "dbsde": (122, 0.0031)},
    "reaction_diffusion": {"actor_critic_paper": (132, 0.0061), "dbsde": (801, 0.0069)},
    "quadratic_gradients": {"actor_critic_paper": (9, 0.0006), "dbsde": (166, 0.0008)},
    "allen_cahn": {"actor_critic_paper": (5, 0.0025), "dbsde": (138, 0.0046)},
    "pricing_option": {"actor_critic_paper": (7, 0.0037), "dbsde": (20, 0.0056)},
}
MEASURES = ("seconds", "relative_error", "published_relative_error", "z_error", "parameters")


@torch.no_grad()
def without_actor(name: str, seed: int, batches: int) -> dict[str, object]:
    """The published scheme with Z frozen at zero, as a row like a run's."""
    equation = built_in(name)()
    problem = replace(prepare(equation, UNIFORM, "cpu"), dtype=torch.float32)
    noise = Noise(problem.device, seed)
    starts = [start_without_actor(problem, paths_from_x0(problem, equation.steps, 2048, noise)) for _ in range(batches)]
    value, published = torch.stack(starts).double().mean().item(), equation.published_reference()
    return dict.fromkeys(MEASURES) | {
        "pde": name,
        "model": "no actor",
        "status": "ok",
        "relative_error": abs(value / equation.reference() - 1),
        "published_relative_error": published and abs(value / published - 1),
        "parameters": 1,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", nargs="+", default=["0"], help="as 0,1,2 or 0 1 2")
    parser.add_argument("--quick", action="store_true", help="a few iterations, to check that everything runs")
    options = parser.parse_args()
    seeds = [int(seed) for seed in re.findall(r"\d+", " ".join(options.seeds))]
    folder = OUTPUTS / ("table1-quick" if options.quick else "table1")
    size = ["model.iterations=40", "tolerance=0.03"] if options.quick else []
    runs = sweep(
        folder / "runs",
        choices("pde", list(PAPER)),
        choices("model", MODELS),
        choices("seed", seeds),
        "threads=1",
        *size,
    )
    runs = [run for run in runs if run["seed"] in seeds]
    runs += [without_actor(name, seed, 1 if options.quick else 16) for name in PAPER for seed in seeds]
    numbers = sorted(summarise(runs, ["pde", "model"], MEASURES), key=lambda row: list(PAPER).index(row["pde"]))
    shown = []
    for row in numbers:
        row["paper_seconds"], row["paper_error"] = PAPER[row["pde"]].get(row["model"], (None, None))

        def cell(measure: str, row: dict = row) -> str:
            return mean_and_spread(row[f"{measure}_mean"], row[f"{measure}_std"], percent=measure != "seconds")

        shown.append(
            {
                "pde": row["pde"],
                "model": row["model"],
                "paper: seconds": row["paper_seconds"],
                "paper: error": percent(row["paper_error"]),
                "seconds": cell("seconds"),
                "error": cell("relative_error"),
                "against published": percent(row["published_relative_error_mean"]),
                "error of Z": percent(row["z_error_mean"]),
                "parameters": row["parameters_mean"] and f"{row['parameters_mean']:,.0f}",
                "ok": f"{row['runs'] - row['failed'] - row['inaccurate']}/{row['runs']}",
            }
        )
    publish(folder / "table1", shown, numbers)
    if any(row["failed"] for row in numbers):
        raise SystemExit("Some runs failed: see runs/results.csv.")


if __name__ == "__main__":
    main()
