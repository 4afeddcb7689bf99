"""The rough problems at default settings: whether the interval holds, and the time beside a smooth twin's."""

import argparse
import statistics

from benchmarks.calibration import measure
from benchmarks.harness import OUTPUTS, percent, publish
from benchmarks.rough_cases import MISLEADING, SLOW, SMOOTH_TWINS
from bsde_rl import solve
from bsde_rl.equations import HJB

PROBLEMS = MISLEADING | SLOW


def row(name: str, seeds: list[int], tolerance: float) -> dict:
    runs = [measure(PROBLEMS[name](), seed=seed, tolerance=tolerance) for seed in seeds]
    twins = [solve(SMOOTH_TWINS[name](), seed=seed).seconds for seed in seeds if name in SMOOTH_TWINS]
    seconds, valued = [run["seconds"] for run in runs], [run for run in runs if run["miss"] is not None]
    return {
        "problem": name,
        "ok": f"{sum(run['status'] == 'ok' for run in runs)}/{len(runs)}",
        "worst miss / interval": f"{max(abs(run['miss']) / run['interval'] for run in valued):.2f}",
        "widest interval": percent(max(run["interval"] for run in valued)),
        "seconds": f"{min(seconds):.1f} to {max(seconds):.1f}",
        "times its twin": f"{statistics.fmean(seconds) / statistics.fmean(twins):.1f}" if twins else "",
        "most s / work": f"{max(run['seconds'] / run['work'] for run in runs):.1f}",
        "longest silence, s": f"{max(run['silence'] for run in runs):.1f}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(PROBLEMS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[101, 102, 103], help="the defaults were not tuned on")
    parser.add_argument("--tolerance", type=float, default=1e-3)
    options = parser.parse_args()
    solve(HJB(dim=2), tolerance=0.1)  # so that no row pays for the imports
    publish(OUTPUTS / "benchmark" / "rough", [row(name, options.seeds, options.tolerance) for name in options.names])


if __name__ == "__main__":
    main()
