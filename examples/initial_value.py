"""A PDE as a textbook writes it: u_t = Δu + u - u³ from u(0, x) = 1 / (2 + 0.4 |x|²), in 100 dimensions."""

from bsde_rl import InitialValue, solve


class AllenCahn(InitialValue):
    def __init__(self, dim=100):
        super().__init__(x0=[0.0] * dim, horizon=0.3, diffusivity=1.0)

    def initial(self, x):
        return 1 / (2 + 0.4 * x.square().sum(-1))

    def source(self, t, x, u, gradient):
        return u - u**3


if __name__ == "__main__":
    solution = solve(AllenCahn())
    print(f"u(0.3, 0) = {solution.value:.6f} ± {solution.error:.1g} ({solution.status}); exactly 0.052781")
