import pytest

from benchmarks.event_cases import EVENT_CASES
from bsde_rl import solve
from tests.accuracy.judging import assert_solved


@pytest.mark.parametrize(
    "name", ["max_call_5", "merton_call", "cash_dividend", "rebate", "elliptic_ball", "reflected_cube"]
)
def test_events(name):
    """Sampling alone could find a linear problem's value, so the network must have learned it too."""
    equation = EVENT_CASES[name]()
    solution = solve(equation, seed=7)
    assert_solved(solution, equation.answer, equation.uncertainty)
    assert solution.network_value == pytest.approx(equation.answer, rel=0.03)
