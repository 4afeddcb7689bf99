"""Seeded solves that between them take every branch of the solvers, against the values that release 0.1.0 gave.

On one machine a change that only rearranges code keeps every digit. Elsewhere, or after a change of method, the two
intervals must still overlap.
"""

import argparse
import json
from collections.abc import Callable
from pathlib import Path

from benchmarks.cases import CASES, call
from benchmarks.families import draw
from benchmarks.harness import OUTPUTS, publish
from bsde_rl import ActorCritic, ActorCriticPaper, Adam, Box, DeepBSDE, Discretization, Solution, solve
from bsde_rl.equations import HJB, Barenblatt, LinearQuadratic, built_in

STORED = Path(__file__).with_suffix(".json")
SEED = 3
_BUILT_IN = ("hjb", "allen_cahn", "quadratic_gradients", "reaction_diffusion", "default_risk", "linear_quadratic")
_FAMILIES = ("reverting_control", "square_root_bond", "asian", "digital", "ambiguity", "curved_noise")

SOLVES: dict[str, Callable[[], Solution]] = {
    **{name: lambda name=name: solve(built_in(name)(), seed=SEED) for name in _BUILT_IN},
    **{name: lambda name=name: solve(built_in(name)(), seed=SEED) for name in ("pricing_option", "burgers")},
    **{name: lambda name=name: solve(draw(name, SEED), seed=SEED, tolerance=3e-3) for name in _FAMILIES},
    **{name: lambda name=name: solve(CASES[name](), seed=SEED, tolerance=3e-3) for name in ("funded_put", "hjb_lam50")},
    "heavy_tails": lambda: solve(CASES["forward_bias"](), seed=SEED, tolerance=1e-2),
    "euler": lambda: solve(Barenblatt(dim=2), seed=SEED, tolerance=5e-3, discretization=Discretization(euler=True)),
    "adam": lambda: solve(HJB(dim=10), seed=SEED, tolerance=5e-3, optimizer=Adam()),
    "region": lambda: solve(call(), seed=SEED, tolerance=2e-2, region=Box(80, 120), model=ActorCritic(iterations=60)),
    "dbsde": lambda: solve(LinearQuadratic(dim=2), seed=SEED, model=DeepBSDE(iterations=100)),
    "paper": lambda: solve(LinearQuadratic(dim=2), seed=SEED, model=ActorCriticPaper(iterations=100)),
}


def measure(name: str) -> dict:
    solution = SOLVES[name]()
    return {key: getattr(solution, key) for key in ("value", "error", "network_value", "seconds")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(SOLVES))
    stored, rows = json.loads(STORED.read_text()), []
    for name in parser.parse_args().names:
        before, now = stored[name], measure(name)
        moved = abs(now["value"] - before["value"])
        rows.append(
            {
                "solve": name,
                "value": f"{now['value']:.8g}",
                "same digits": all(now[key] == before[key] for key in ("value", "error", "network_value")),
                "moved / interval": before["error"] and f"{moved / before['error']:.2g}",
                "interval / 0.1.0's": before["error"] and f"{now['error'] / before['error']:.2f}",
                "seconds": f"{now['seconds']:.1f}",
                "0.1.0's": f"{before['seconds']:.1f}",
            }
        )
    publish(OUTPUTS / "benchmark" / "seeded", rows)


if __name__ == "__main__":
    main()
