"""One training for a whole box, checked against exact solutions at 1,000 fresh points."""

import time

import torch

from benchmarks.families import Dice, dense_control
from benchmarks.harness import OUTPUTS, percent, publish
from bsde_rl import Box, Solution, solve
from bsde_rl.analysis.references import exact_solution
from bsde_rl.equations import HJB, Barenblatt
from bsde_rl.problem.problem import slopes

SEED = 101


def true_errors(solution: Solution, region: Box, t: float = 0.0) -> tuple[float, float, float]:
    """Relative L2 errors of u, of u beside its spread over the box, and of the gradient."""
    problem = solution.problem.precise()
    position = torch.rand(1000, problem.dim, dtype=torch.float64, generator=torch.Generator().manual_seed(SEED))
    x = region.place(2 * position - 1).requires_grad_()
    u = exact_solution(problem)(x.new_full((1,), t), x[None])[0]
    gradient, miss = slopes(u, x)[0], solution.u(t, x) - u.detach()
    ratios = (
        miss.norm() / u.norm(),
        miss.square().mean().sqrt() / u.std(),
        (solution.gradient(t, x) - gradient).norm() / gradient.norm(),
    )
    return tuple(ratio.item() for ratio in ratios)


def main() -> None:
    rows = []
    for name, equation, region in (
        ("hjb, [-1, 1]^100", HJB(), Box(-1, 1)),
        ("barenblatt, [0.5, 1.5]^100", Barenblatt(), Box(0.5, 1.5)),
        ("dense control, [-1, 1]^20", dense_control(Dice(SEED, "region"), 20), Box(-1, 1)),
    ):
        solution = solve(equation, region=region, seed=SEED)
        value, of_spread, gradient = true_errors(solution, region)
        later = true_errors(solution, region, equation.horizon / 2)
        points = region.place(2 * torch.rand(10, len(equation.x0), generator=torch.Generator().manual_seed(0)) - 1)
        began = time.perf_counter()
        refined = [solution.refine(point) for point in points]
        each = (time.perf_counter() - began) / len(points)
        truths = exact_solution(solution.problem.precise())(torch.zeros(1).double(), points.double()[None])[0]
        covered = sum(abs(one.value - truth) <= one.error for one, truth in zip(refined, truths.tolist(), strict=True))
        own = solution.region_accuracy
        rows.append(
            {
                "problem": name,
                "status": solution.status,
                "seconds": f"{solution.seconds:.0f}",
                "u": percent(value),
                "of its spread": percent(of_spread),
                "gradient": percent(gradient),
                "u, gradient at T/2": f"{percent(later[0])}, {percent(later[2])}",
                "own estimate": f"{percent(own.value)}, {percent(own.gradient)}",
                "refine, s": f"{each:.2f}",
                "covered": f"{covered}/10",
                "new solve, s": f"{solve(equation, seed=SEED).seconds:.1f}",
            }
        )
    publish(OUTPUTS / "benchmark" / "regions", rows)


if __name__ == "__main__":
    main()
