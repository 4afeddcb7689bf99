import json
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from bsde_rl import ActorCritic, InputError, solve
from bsde_rl.analysis.hedging import hedge
from bsde_rl.equations import Autocall, Basket, describe, rebuild

EXAMPLES = Path(__file__).parents[2] / "examples"
FILES = (EXAMPLES / "assets.csv", EXAMPLES / "correlation.csv")
ONE = {"tickers": ["A"], "spots": [100], "weights": [1], "dividends": [0], "correlation": [[1]]}
QUICK = {"tolerance": 1e-2, "model": ActorCritic(iterations=60)}


@pytest.mark.parametrize(
    ("terms", "price", "delta"),
    [
        ({"barrier": 90}, 8.665472, 0.8301),
        ({"barrier": 90, "knock": "in"}, 10.450584 - 8.665472, 0.6368 - 0.8301),
        ({"barrier": 90, "knock": "down-and-in", "barrier_dates": 12}, 10.450584 - 9.5734, None),
    ],
)
def test_barriers_and_their_hedges(terms, price, delta):
    solution = solve(Basket(**ONE, volatilities=[0.2], lend=0.05, borrow=0.05, **terms), **QUICK)
    assert abs(solution.value - price) < 1.5 * solution.error
    found = hedge(solution, paths=1000, trades=40)
    assert delta is None or abs(found.shares - delta) < 2 * found.share_errors + 0.01
    assert found.profit.std() < 0.6 * found.unhedged_profit.std()
    assert found.profit.mean().abs() < 0.15 * found.profit.std() + solution.error


def test_the_autocall_command(call, tmp_path):
    (tmp_path / "a.csv").write_text("ticker,spot,volatility\nA,50,25%\n")
    (tmp_path / "c.csv").write_text(",A\nA,1\n")
    keys = ("pde.assets=a.csv", "pde.correlation=c.csv", "pde.horizon=2", "pde.lend=0.03", "model.iterations=60")
    shown = call("bsde-solve", "pde=autocall", *keys, "tolerance=3e-3", "hydra.run.dir=run").stdout
    record = json.loads((tmp_path / "run" / "result.json").read_text())
    assert abs(record["value"] - 97.6598) < 1.5 * record["error"]
    assert "lost below 70" in shown
    assert [row["time"] for row in record["endings"]] == [0.25 * quarter for quarter in range(1, 9)]
    assert record["endings"][0]["chance"] == pytest.approx(0.499, abs=0.012)
    assert record["hedge"]["profit_std"] < 0.5 * record["hedge"]["unhedged_profit_std"]
    assert not [note for note in record["notes"] if "failed" in note]


def test_the_two_rate_driver_charges_the_cash_of_the_hedge():
    basket = Basket.from_files(*FILES, barrier=80)
    held, x, y = torch.tensor([[0.3, -0.2, 0.9, 0.1]] * 2).double(), basket.x0.expand(2, -1), torch.tensor([5.0, 500.0])
    z = torch.stack([(basket.diffuse(y, x, unit.expand(2, -1)) * held).sum(1) for unit in torch.eye(4).double()], 1)
    invested = (held * x).sum(1)
    expected = -basket.rate * invested - torch.tensor([0.06, 0.04]) * (y - invested)
    torch.testing.assert_close(basket.driver(y, x, y, z), expected, rtol=1e-5, atol=0)


def test_contracts_are_rebuilt_from_their_terms():
    for contract in (
        Basket.from_files(*FILES, average="best", exercise=[0.5, 1], barrier=130, knock="in"),
        Autocall.from_files(*FILES, dates=[1, 2], coupon_level=80, protection_dates=4),
    ):
        again = rebuild(**json.loads(json.dumps(describe(contract))))
        assert again.terms() == contract.terms()
        assert len(again.events) == len(contract.events) > 1
        assert replace(contract, horizon=4).x0.tolist() == [104, 96, 100, 90, 0]


@pytest.mark.parametrize(
    ("kind", "terms", "words"),
    [
        (Basket, {"exercise": "bermudan"}, "european, american, a whole number of evenly spaced dates or a list"),
        (Basket, {"exercise": [0.5, 2]}, "date 2, which is not between 0 and pde.horizon"),
        (Basket, {"knock": "in"}, "give pde.barrier too"),
        (Basket, {"barrier": 80, "knock": "sideways"}, "pde.knock must be"),
        (Autocall, {"protection": 0.7}, "write 70 for 70%"),
        (Autocall, {"dates": 0}, "pde.dates"),
    ],
)
def test_bad_terms_are_named(kind, terms, words):
    with pytest.raises(InputError, match=words):
        kind.from_files(*FILES, **terms)


def test_two_rates_need_a_market_with_no_riskless_portfolio():
    with pytest.raises(InputError, match="has no risk"):
        Basket(**ONE, volatilities=[0.0], barrier=80)
