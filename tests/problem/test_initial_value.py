import pytest
import torch

from bsde_rl import InitialValue, InputError, certify, check_exact, load, solve
from bsde_rl.analysis.z_error import z_error

SLOPE = torch.tensor([1.0, -2.0], dtype=torch.float64)


class Growing(InitialValue):
    """u = |x|^2 + t SLOPE . x, made the solution of a PDE with every kind of term by its source."""

    def __init__(self, diffusivity=1.0):
        super().__init__([1.0, 0.5], 0.5, diffusivity)

    def initial(self, x):
        return x.square().sum(1)

    def velocity(self, t, x):
        return t[:, None] * x

    def modulation(self, t, x):
        return 1 + t

    def source(self, t, x, u, gradient):
        given, right = self.diffusivity, 2 * x + t[:, None] * SLOPE
        trace = given.trace() if given.ndim == 2 else given.expand(2).sum()
        rest = x @ SLOPE - 2 * (1 + t) * trace - t * (x * right).sum(1)
        return rest + gradient[:, 0] - right[:, 0] + (u.sin() - self.exact(t, x).sin()) / 2

    def exact(self, t, x):
        return x.square().sum(1) + t * (x @ SLOPE)


@pytest.mark.parametrize("diffusivity", [0.3, [0.1, 0.4], [[0.4, 0.15], [0.15, 0.1]]])
def test_the_textbook_form_is_the_equation_that_is_solved(diffusivity):
    assert check_exact(Growing(diffusivity)) is None


@pytest.mark.filterwarnings("error")
def test_every_time_runs_forwards(tmp_path):
    equation = Growing(0.1)
    solve(equation, tolerance=5e-3).save(tmp_path)
    solution, x = load(tmp_path, equation), torch.tensor([[1.2, 0.3]], dtype=torch.float64)
    assert abs(solution.value - 1.25) <= solution.error
    assert z_error(solution) < 0.05
    assert solution.u(0, x).item() == pytest.approx(1.53)
    assert solution.u(0.2, x).item() == pytest.approx(1.65, rel=0.02)
    assert solution.refine(x[0], t=0.2).value == pytest.approx(1.65, rel=5e-3)
    assert solution.refine(equation.x0).value == pytest.approx(1.25, rel=5e-3)
    assert certify(equation, equation.exact, tolerance=1e-2).network_value == pytest.approx(equation.reference())


@pytest.mark.parametrize("diffusivity", [0, [1, -1], [1, 1, 1], [[1, 2], [2, 1]], [[1, 0.5], [0, 1]], float("inf")])
def test_a_bad_diffusivity(diffusivity):
    with pytest.raises(InputError, match="diffusivity must be"):
        Growing(diffusivity)


def test_messages_and_inherited_answers_follow_the_names_that_users_write():
    class Other(Growing):
        def source(self, t, x, u, gradient):
            return gradient

    assert Other().reference() is None
    with pytest.raises(InputError, match=r"Other\.source returned shape"):
        solve(Other())
