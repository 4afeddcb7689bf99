import pytest
import torch

from benchmarks.cases import CORRELATION, VOLATILITIES
from benchmarks.wide import write_market
from bsde_rl import InputError, solve
from bsde_rl.analysis.control import closed_loop, feedback
from bsde_rl.analysis.hedging import hedge
from bsde_rl.equations import Basket

MARKET = {
    "tickers": ["A", "B", "C"],
    "spots": [100.0] * 3,
    "volatilities": VOLATILITIES,
    "weights": [1 / 3] * 3,
    "dividends": [0.0] * 3,
    "correlation": CORRELATION,
}


def test_the_policy_costs_what_the_value_says(control_solution):
    drift = feedback(control_solution, 0, torch.ones(1, 10))
    torch.testing.assert_close(drift, torch.full((1, 10), -2.0), rtol=0.03, atol=0)
    loop = closed_loop(control_solution)
    assert loop.cost.mean == pytest.approx(8.465736, rel=5e-3)
    assert loop.uncontrolled_cost.mean == pytest.approx(15, abs=3 * loop.uncontrolled_cost.standard_error)
    assert loop.uncontrolled_cost.standard_error < 0.1


@pytest.mark.parametrize(("payoff", "price"), [("call", 8.23618), ("put", 5.20441)])
def test_prices_deltas_and_the_hedge(payoff, price):
    basket = Basket(**MARKET, average="geometric", payoff=payoff)
    x = basket.x0[None].clone().requires_grad_()
    delta = torch.autograd.grad(basket.exact(torch.zeros(1), x).sum(), x)[0][0]
    assert payoff == "put" or delta[0].item() == pytest.approx(0.20629, abs=1e-5)
    solution = solve(basket, seed=7)
    found = hedge(solution)
    assert solution.value == pytest.approx(price, rel=1e-3)
    torch.testing.assert_close(found.shares, delta, rtol=0.01, atol=0)
    assert (found.cash < 0) == (payoff == "call")
    assert found.profit.std() < 0.15 * found.unhedged_profit.std()
    assert found.profit.mean().abs() < 0.01 * price


def test_a_singular_correlation_with_dividends():
    market = MARKET | {"correlation": [[1, 1, -1], [1, 1, -1], [-1, -1, 1]], "dividends": [0.0, 0.02, 0.05]}
    basket = Basket(**market, average="geometric", strike=95)
    solution = solve(basket, seed=7)
    assert solution.value == pytest.approx(basket.reference(), rel=1e-3)
    assert hedge(solution).profit.mean().abs() < 0.01 * solution.value


def test_100_correlated_assets(tmp_path):
    basket = Basket.from_files(*write_market(tmp_path, 100), average="geometric")
    solution = solve(basket, seed=7)
    assert solution.status == "ok"
    assert solution.value == pytest.approx(basket.reference(), rel=1e-3)


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ({"payoff": "straddle"}, "call or put"),
        ({"lend": 0.07}, "lend <= pde.borrow"),
        ({"lend": 4, "borrow": 6}, "fractions"),
        ({"average": "geometric", "weights": [1, 1, 1]}, "add up to 1"),
    ],
)
def test_bad_terms(terms, message):
    with pytest.raises(InputError, match=message):
        Basket(**MARKET | terms)
