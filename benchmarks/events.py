"""The problems with events at default settings: value, interval and time."""

import argparse

from benchmarks.event_cases import EVENT_CASES
from benchmarks.harness import OUTPUTS, publish
from bsde_rl import solve
from bsde_rl.equations import HJB


def row(name: str, seeds: list[int]) -> dict:
    """A published interval counts as met where ours overlaps it."""
    equation = EVENT_CASES[name]()
    runs, truth, doubt = [solve(equation, seed=seed) for seed in seeds], equation.answer, equation.uncertainty
    misses = [(abs(run.value - truth) - doubt) / (run.error or 1) for run in runs]
    found = {
        "problem": name,
        "right": f"{truth:.7g}" + f" ± {doubt:.2g}" * bool(doubt),
        "first seed": f"{runs[0].value:.6g} ± {runs[0].error:.2g}",
        "ok": f"{sum(run.status == 'ok' for run in runs)}/{len(runs)}",
        "worst miss / interval": f"{max(0, *misses):.2f}",
        "seconds": ", ".join(f"{run.seconds:.1f}" for run in runs),
        "most s / work": f"{max(run.seconds / run.diagnostics.work for run in runs):.1f}",
    }
    print(*found.values(), sep=" | ", flush=True)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(EVENT_CASES))
    parser.add_argument("--seeds", type=int, nargs="+", default=[101, 102], help="the defaults were not tuned on")
    options = parser.parse_args()
    solve(HJB(dim=2), tolerance=0.1)  # so that no row pays for the imports
    publish(OUTPUTS / "benchmark" / "events", [row(name, options.seeds) for name in options.names])


if __name__ == "__main__":
    main()
