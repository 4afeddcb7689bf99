import copy
import math
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from omegaconf import OmegaConf

from bsde_rl import ActorCritic, InputError, load, solve
from bsde_rl.equations import Basket, describe, rebuild

MARKET = {
    "tickers": ["A", "B"],
    "spots": [100.0, 90.0],
    "volatilities": [0.2, 0.3],
    "weights": [0.5, 0.5],
    "dividends": [0.0, 0.0],
    "correlation": [[1, 0.6], [0.6, 1]],
}


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("correlation", [[1, 60], [60, 1]], "between -1 and 1"),
        ("correlation", [[0.04, 0.01], [0.01, 0.09]], "1 on the diagonal"),
        ("correlation", [[1, 0], [0.6, 1]], "symmetric"),
        ("correlation", [[1], [0.6, 1]], "2 by 2 numbers"),
        ("correlation", [[1, math.nan], [math.nan, 1]], "finite"),
        ("spots", [100, 0], "positive"),
        ("spots", ["100", "90"], "2 numbers"),
        ("weights", [1], "2 numbers"),
        ("volatilities", 0.2, "2 numbers"),
        ("volatilities", [20, 30], "3000% a year"),
        ("volatilities", [-0.2, 0.3], "negative"),
        ("dividends", [2, 0], "200% a year"),
        ("tickers", ["A", "a"], "repeated"),
        ("tickers", "AB", "list of names"),
        ("payoff", "straddle", "call or put"),
    ],
)
def test_python_gets_the_checks_of_files(name, value, message):
    with pytest.raises(InputError, match=message):
        Basket(**MARKET | {name: value})
    basket = Basket(**MARKET)
    with pytest.raises(InputError, match=message):
        setattr(basket, name, value)
    assert (describe(basket), basket.rate) == (describe(Basket(**MARKET)), 0.06)


def test_impossible_correlations():
    three = {name: [0.1] * 3 for name in ("spots", "volatilities", "weights", "dividends")}
    with pytest.raises(InputError, match="not positive semi-definite"):
        Basket(tickers=list("ABC"), correlation=[[1, 0.9, 0.9], [0.9, 1, -0.9], [0.9, -0.9, 1]], **three)


def test_assignment_and_edits():
    spots = [100.0, 90.0]
    call = Basket(**MARKET | {"spots": spots}, average="geometric")
    spots[0] = 1.0
    put = copy.copy(call)
    put.payoff = "put"
    assert put.reference() == Basket(**MARKET, average="geometric", payoff="put").reference()
    assert call.reference() == Basket(**MARKET, average="geometric").reference()
    for numbers in (call.spots, call.correlation[0]):
        with pytest.raises(TypeError):
            numbers[0] = 0.5
    with pytest.raises(InputError, match="follows from the parameters"):
        call.rate = 0.1


@given(st.sampled_from(["call", "put"]), st.floats(1, 25), st.sampled_from([1, -1]))
def test_the_rate_is_that_of_the_hedges_cash(payoff, size, sign):
    basket = Basket(**MARKET | {"weights": [1, -1]}, payoff=payoff, strike=sign * size)
    dw = torch.randn(4000, 2, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    x, one = basket.x0.clone().requires_grad_(), dw.new_ones(len(dw))
    value = basket.terminal(basket.exact_step(0 * one, x, one, dw)).mean()
    cash = value - torch.autograd.grad(value, x)[0] @ x
    assert basket.rate == (basket.lend if cash > 0 else basket.borrow)


def test_a_negative_strike_from_arrays_is_priced_saved_and_loaded(tmp_path):
    market = {name: np.array(values) for name, values in MARKET.items()} | {"weights": torch.tensor([1.0, -1.0])}
    basket = Basket(**market, strike=np.float32(-200), steps=np.int64(4))
    solution = solve(basket, tolerance=2e-3, model=ActorCritic(iterations=20))
    assert solution.value == pytest.approx(10 + 200 * math.exp(-0.04), rel=2e-3)  # all but sure to be exercised
    solution.save(tmp_path)
    x = basket.x0[None]
    assert load(tmp_path).u(0.0, x) == solution.u(0.0, x)


@pytest.mark.parametrize("method", ["terminal", "driver", "drift", "diffuse", "exact_step"])
def test_a_replaced_method_needs_one_rate(method):
    def replacement(*arguments):
        return arguments[-1]

    mixin = type("Mixin", (), {method: replacement})
    for changed in (type("Child", (Basket,), {method: replacement}), type("Mixed", (mixin, Basket), {})):
        with pytest.raises(InputError, match="both borrow and lend"):
            changed(**MARKET)
        assert changed(**MARKET, borrow=0.04).rate == 0.04
    basket = Basket(**MARKET)
    with pytest.raises(InputError, match="both borrow and lend"):
        setattr(basket, method, replacement)
    basket.borrow = basket.lend
    setattr(basket, method, replacement)
    with pytest.raises(InputError, match="both borrow and lend"):
        basket.borrow = 0.06


@pytest.mark.parametrize("attribute", [{"side": -1.0}, {"rate": 0.1}, {"payoff": "put"}])
def test_a_class_attribute_is_not_ignored(attribute):
    with pytest.raises(InputError, match=next(iter(attribute))):
        type("Child", (Basket,), attribute)(**MARKET)


def test_a_subclass_that_sets_the_payoff_gets_its_rate():
    class Put(Basket):
        def __post_init__(self):
            super().__post_init__()
            self.payoff = "put"

    assert (Put(**MARKET).side, Put(**MARKET).rate) == (-1, 0.04)


def test_notes_follow_the_fields_and_are_not_saved(tmp_path):
    (assets := tmp_path / "a.csv").write_text("ticker,spot,sigma,beta\nA,100,350%,1.1\nB,90,0.3,0.9\n")
    (correlation := tmp_path / "c.csv").write_text(",A,B\nA,1\nB,0.6,1\n")
    basket = Basket.from_files(assets, correlation, columns={"volatility": "sigma"}, ignore=["beta"])
    basket = pickle.loads(pickle.dumps(basket))
    basket.strike = 90
    assert "equal weights" in " ".join(basket.notes)
    basket.weights = [0.7, 0.3]
    assert "equal weights" not in " ".join(basket.notes)
    assert "'beta'" in basket.notes[0]
    opened = rebuild(**describe(basket))
    assert (opened.volatilities, opened.notes) == ((3.5, 0.3), ())


def test_the_keys_of_the_config_are_the_keywords_of_from_files():
    root = Path(__file__).parents[2]
    keys = OmegaConf.to_container(OmegaConf.load(root / "conf" / "pde" / "basket.yaml"))
    del keys["defaults"]
    files = {name: root / "examples" / f"{name}.csv" for name in ("assets", "correlation")}
    assert describe(Basket.from_files(**keys | files)) == describe(Basket.from_files(**files))
