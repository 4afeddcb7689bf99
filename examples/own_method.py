"""Your own whole method, in the same sweeps and tables: here Cole and Hopf's formula by plain Monte Carlo.

bsde-solve -m pde=hjb d=10,100 model=custom model.source=examples/own_method.py:ColeHopf model.paths=20000,200000
"""

from bsde_rl import Method, solve
from bsde_rl.equations import HJB
from bsde_rl.paths.rollout import paths_from_x0


class ColeHopf(Method):
    """With the driver -lam |z|^2 / 2, u = -ln E exp(-lam g) / lam. One step is exact for constant sigma."""

    def __init__(self, paths=200_000, lam=1.0):
        self.paths, self.lam = paths, lam

    def solve(self, job):
        ends = paths_from_x0(job.problem, steps=1, rows=self.paths, noise=job.noise(0)).x[-1]
        weights = (-self.lam * job.problem.terminal(ends)).exp()
        value = -weights.mean().log() / self.lam
        sampling = 1.96 * weights.std() / weights.mean() / self.lam / self.paths**0.5
        return job.solution(job.tolerance.judge(value, {"sampling": sampling}, remedy="Raise model.paths."))


if __name__ == "__main__":
    solution = solve(HJB(dim=100), model=ColeHopf())
    print(f"u(0, x0) = {solution.value:.4f} ± {solution.error:.1g} ({solution.status}); exactly 4.5902")
