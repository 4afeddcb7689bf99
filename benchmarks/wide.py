"""Time every feature through the command line and through Python, on small and large inputs."""

import argparse
import json
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import polars as pl
import torch

from benchmarks.harness import OUTPUTS, command, publish, timed
from bsde_rl import Box, load, solve
from bsde_rl.equations import HJB, Basket, LinearQuadratic
from bsde_rl.methods.actor_critic.newton import walk
from bsde_rl.noise import Noise
from bsde_rl.paths.grid import make_grid
from bsde_rl.paths.increments import stream
from bsde_rl.paths.rollout import rows_at_once
from bsde_rl.runs.evaluation import write_values
from bsde_rl.runs.formats import Row
from bsde_rl.runs.sweep import write_report

SEED = 101
Feature = tuple[str, list[str], Callable[[], object]]  # a name, its command and the same from Python


def seconds(action: Callable[[], object], repeats: int = 1) -> float:
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        action()
        times.append(time.perf_counter() - began)
    return min(times)


def write_market(folder: Path, size: int) -> tuple[Path, Path]:
    """Assets with a dense correlation: five factors and their own noise."""
    random, tickers = np.random.default_rng(size), [f"S{index}" for index in range(size)]
    loadings = np.hstack([np.ones((size, 1)), 0.5 * random.normal(size=(size, 4)), np.eye(size)])
    loadings /= np.linalg.norm(loadings, axis=1, keepdims=True)
    paths = folder / f"assets{size}.csv", folder / f"correlation{size}.csv"
    pl.DataFrame(
        {"ticker": tickers, "spot": random.uniform(80, 120, size), "volatility": random.uniform(0.15, 0.4, size)}
    ).write_csv(paths[0])
    pl.from_numpy(loadings @ loadings.T, tickers).insert_column(0, pl.Series("ticker", tickers)).write_csv(paths[1])
    return paths


def solves(scratch: Path) -> Iterator[Feature]:
    def feature(name: str, overrides: str, make: Callable, **options: object) -> Feature:
        arguments = command("bsde-solve", *overrides.split(), f"seed={SEED}", f"hydra.run.dir={scratch / name}")
        return name, arguments, lambda: solve(make(), seed=SEED, **options)

    for dim in (1, 100, 1000, 10_000):
        yield feature(f"hjb d={dim}", f"d={dim}", lambda dim=dim: HJB(dim=dim))
    for steps in (5, 100, 1000):
        yield feature(f"hjb N={steps}", f"N={steps}", HJB, steps=steps)
    for tolerance in (1e-4, 1e-5):
        yield feature(f"hjb tolerance={tolerance:g}", f"tolerance={tolerance}", HJB, tolerance=tolerance)
    yield feature("hjb lam=30, under the policy", "pde.lam=30", lambda: HJB(lam=30))
    for size in (5, 100, 500):
        files = write_market(scratch, size)
        overrides = f"pde=basket pde.assets={files[0]} pde.correlation={files[1]}"
        yield feature(f"basket of {size}", overrides, lambda files=files: Basket.from_files(*files))
    overrides = "pde=linear_quadratic d=5 region.lower=-2 region.upper=2"
    yield feature("region, d=5", overrides, lambda: LinearQuadratic(dim=5), region=Box(-2, 2))


def uses(scratch: Path) -> Iterator[Feature]:
    run, random = scratch / "saved", np.random.default_rng(SEED)
    solve(HJB(), seed=SEED).save(run)
    for rows, refine in ((100, False), (10**6, False), (20, True)):
        path = scratch / f"points{rows}.csv"
        points = pl.from_numpy(
            random.normal(size=(rows, 100)).astype("float32"), [f"x{index}" for index in range(1, 101)]
        )
        points.with_columns(t=0.5).write_csv(path, float_precision=5)
        del points

        def evaluate(path: Path = path, refine: bool = refine) -> None:
            with tempfile.TemporaryFile() as output:
                write_values(load(run), path, output, refine, None)

        yield (
            f"{'refine' if refine else 'evaluate'} {rows:,} rows",
            command("bsde-eval", run, path, *["--refine"] * refine),
            evaluate,
        )
    x, solution = torch.randn(10**6, 100), load(run)
    yield "gradient of 1,000,000 rows in memory", [], lambda: solution.gradient(0.5, x)

    timed(command("bsde-solve", "d=2", f"hydra.run.dir={scratch / 'one'}"))
    record = json.loads((scratch / "one" / "result.json").read_text())
    for index in range(1000):
        (home := scratch / "sweep" / str(index)).mkdir(parents=True)
        (home / "result.json").write_text(
            json.dumps(record | {"seed": index // 20, "N": 5 + index % 5, "d": 1 + index % 4})
        )
    yield "report on 1,000 runs", command("bsde-report", scratch / "sweep"), lambda: write_report(scratch / "sweep")
    for launcher in ([], ["launcher=joblib"]):
        folder = f"hydra.sweep.dir={scratch / f'seeds{len(launcher)}'}"
        yield (
            f"sweep of 8 seeds {''.join(launcher)}",
            command("bsde-solve", "-m", "seed=range(8)", folder, *launcher),
            None,
        )


def floor() -> Row:
    """The estimator on hjb, beside its normal variates and its matrix products at the machine's best rate."""
    critic = solve(HJB(), seed=SEED).trained.critic
    problem, shape, steps = critic.problem, critic.shape, 40
    rows, noise, square = rows_at_once(problem), Noise(problem.device, 0), torch.ones(1024, 1024)
    grid, start = make_grid(problem, steps), problem.x0.repeat(1, rows, 1)
    actual = seconds(lambda: walk(critic, grid, start, stream(problem, grid, rows, noise)), 5)
    variates = steps * seconds(lambda: noise.normal(rows, shape.noise_dim), 5)
    rate = 1024**3 / seconds(lambda: square @ square, 5)
    products = 2 * shape.width * (shape.width + sum(shape.features.values())) + 31 * shape.dim + 19 * shape.width
    least = variates + steps * rows * products / rate
    return {"feature": "estimator / its floor", "Python, s": f"{actual:.3f} / {least:.3f} = {actual / least:.1f}"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=[""], help="features whose name holds one of these texts")
    only, rows = parser.parse_args().only, []
    with tempfile.TemporaryDirectory() as name:
        start_up = [
            ("--help", command("bsde-solve", "--help"), None),
            ("import torch", [sys.executable, "-c", "import torch"], None),
        ]
        for features in (start_up, solves(Path(name)), uses(Path(name))):
            for feature, arguments, action in features:
                if not any(text in feature for text in only):
                    continue
                row: Row = {"feature": feature, "command, s": None, "peak MB": None, "exit code": None}
                if arguments:
                    process = timed(arguments)
                    row |= {
                        "command, s": f"{process.seconds:.2f}",
                        "peak MB": round(process.megabytes),
                        "exit code": process.code,
                    }
                rows.append(row | {"Python, s": action and f"{seconds(action):.2f}"})
                print(*rows[-1].values(), sep="\t", flush=True)
    publish(OUTPUTS / "benchmark" / "wide", [*rows, floor()])


if __name__ == "__main__":
    main()
