"""Error against seconds: the tuned model with its tolerance swept, our dbsde, and the peers in peers.csv."""

import statistics
from pathlib import Path

import pandas as pd

from benchmarks.harness import OUTPUTS, choices, percent, publish, root_mean_square, sweep
from bsde_rl.equations import built_in
from bsde_rl.runs.plots import log_scale, panels

EQUATIONS = ("hjb", "allen_cahn", "quadratic_gradients")
TOLERANCES = (1e-3, 3e-5, 1e-5)


def main() -> None:
    folder = OUTPUTS / "benchmark"
    common = choices("pde", EQUATIONS), "threads=1"
    tuned = sweep(folder / "tolerances", *common, choices("tolerance", TOLERANCES), "seed=101,102,103")
    ours = sweep(OUTPUTS / "table1" / "runs", *common, "model=dbsde", "seed=0")
    peers, rows = pd.read_csv(Path(__file__).with_name("peers.csv")), []
    with panels(folder / "tradeoff.png", len(EQUATIONS), width=3.8) as axes:
        for name, panel in zip(EQUATIONS, axes, strict=True):
            points: dict[str, list[tuple[float, float]]] = {"bsde_rl, tolerance 1e-3 to 1e-5": []}
            for tolerance in TOLERANCES:
                runs = [run for run in tuned if (run["pde"], run["tolerance"]) == (name, tolerance)]
                point = (
                    statistics.fmean(run["seconds"] for run in runs),
                    root_mean_square([run["relative_error"] for run in runs]),
                )
                points["bsde_rl, tolerance 1e-3 to 1e-5"].append(point)
                rows.append(
                    {
                        "pde": name,
                        "tolerance": tolerance,
                        "seconds": f"{point[0]:.1f}",
                        "RMS error": percent(point[1]),
                        "ok": sum(run["status"] == "ok" for run in runs),
                    }
                )
            baseline = next(run for run in ours if (run["pde"], run["model"], run["seed"]) == (name, "dbsde", 0))
            points["bsde_rl, model=dbsde"] = [(baseline["seconds"], baseline["relative_error"])]
            for peer in peers[peers["pde"] == name].itertuples():
                error = abs(peer.value / built_in(name)().reference() - 1)
                points[peer.peer] = [(peer.process_seconds - peer.import_seconds, error)]
            for (label, line), marker in zip(points.items(), "osD^v", strict=False):
                panel.plot(
                    [seconds for seconds, _ in line],
                    [100 * error for _, error in line],
                    marker=marker,
                    linestyle="-" if line[1:] else "",
                    label=label,
                )
            log_scale(panel, "xy", [1, 3, 10, 30, 100])
            panel.set(title=name, xlabel="seconds, imports aside")
        axes[0].set(ylabel="relative error, %")
        axes[0].figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=5)
    publish(folder / "tradeoff", rows)


if __name__ == "__main__":
    main()
