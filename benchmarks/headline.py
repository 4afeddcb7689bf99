"""The seven benchmarks at default settings, each run as a whole process, against their targets."""

import argparse
import json
import statistics
import tempfile
from pathlib import Path

from benchmarks.harness import OUTPUTS, command, percent, publish, root_mean_square, timed
from bsde_rl.runs.formats import mean_and_spread

# Root-mean-square relative error, and seconds.
TARGETS = {
    "hjb": (5e-5, 4),
    "allen_cahn": (1e-4, 4.5),
    "quadratic_gradients": (5e-5, 5),
    "reaction_diffusion": (3e-4, 6),
    "pricing_option": (6e-4, 8),
    "default_risk": (6e-4, 8),
    "burgers": (6e-4, 20),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(101, 106), help="the defaults were not tuned on")
    parser.add_argument("--pde", nargs="+", choices=TARGETS, default=list(TARGETS))
    options, rows = parser.parse_args(), []
    for name in options.pde:
        (target_error, target_seconds), processes, records = TARGETS[name], [], []
        for seed in options.seeds:
            with tempfile.TemporaryDirectory() as folder:
                processes.append(timed(command("bsde-solve", f"pde={name}", f"seed={seed}", f"hydra.run.dir={folder}")))
                records.append(json.loads((Path(folder) / "result.json").read_text()))
        seconds = [process.seconds for process in processes]
        z_errors = [record["z_error"] for record in records if record["z_error"] is not None]
        rows.append(
            {
                "pde": name,
                "RMS error": percent(root_mean_square([record["relative_error"] for record in records])),
                "worst": percent(max(record["relative_error"] for record in records)),
                "target": percent(target_error),
                "interval": percent(statistics.fmean(record["error"] / record["value"] for record in records)),
                "error of Z": percent(root_mean_square(z_errors)) if z_errors else "unknown",
                "process, s": mean_and_spread(
                    statistics.fmean(seconds), statistics.stdev(seconds) if seconds[1:] else None
                ),
                "target, s": target_seconds,
                "solver, s": f"{statistics.fmean(record['seconds'] for record in records):.1f}",
                "peak MB": round(max(process.megabytes for process in processes)),
                "ok": f"{sum(record['status'] == 'ok' for record in records)}/{len(records)}",
            }
        )
    publish(OUTPUTS / "benchmark" / "headline", rows)


if __name__ == "__main__":
    main()
