"""The values that the low-dimensional problems are held to, against QuantLib's."""

import numpy as np
import pytest
import QuantLib as ql

from benchmarks.event_cases import EVENT_CASES
from benchmarks.lattice import between_barriers, brownian

TODAY, DAYS = ql.Date(1, 1, 2020), ql.Actual360()
ql.Settings.instance().evaluationDate = TODAY


def day(t):
    return TODAY + round(360 * t)


def curve(rate):
    return ql.YieldTermStructureHandle(ql.FlatForward(TODAY, rate, DAYS))


def lognormal(spot, rate, volatility, dividend=0.0):
    surface = ql.BlackVolTermStructureHandle(ql.BlackConstantVol(TODAY, ql.NullCalendar(), volatility, DAYS))
    return ql.BlackScholesMertonProcess(ql.makeQuoteHandle(spot), curve(dividend), curve(rate), surface)


def price(option, engine):
    option.setPricingEngine(engine)
    return option.NPV()


def vanilla(side, strike, exercise):
    return ql.VanillaOption(ql.PlainVanillaPayoff(side, strike), exercise)


def american_put():
    engine = ql.QdFpAmericanEngine(lognormal(36, 0.06, 0.2), ql.QdFpAmericanEngine.highPrecisionScheme())
    return price(vanilla(ql.Option.Put, 40, ql.AmericanExercise(TODAY, day(1))), engine)


def bermudan_put():
    """Time runs 3.6 times faster, so that each of the 50 dates is a whole day."""
    exercise = ql.BermudanExercise([TODAY + 2 * index for index in range(1, 51)])
    engine = ql.FdBlackScholesVanillaEngine(lognormal(36, 0.06 * 3.6, 0.2 * 3.6**0.5), 2000, 1000)
    return price(vanilla(ql.Option.Put, 40, exercise), engine)


def cash_dividend():
    engine = ql.FdBlackScholesVanillaEngine(lognormal(100, 0.05, 0.2), ql.DividendVector([day(0.5)], [5]), 1000, 2000)
    return price(vanilla(ql.Option.Call, 100, ql.EuropeanExercise(day(1))), engine)


def barrier(kind, level, rebate, horizon, process):
    payoff, exercise = ql.PlainVanillaPayoff(ql.Option.Call, 100), ql.EuropeanExercise(day(horizon))
    return price(ql.BarrierOption(kind, level, rebate, payoff, exercise), ql.AnalyticBarrierEngine(process))


def heston_put():
    model = ql.HestonModel(ql.HestonProcess(curve(0.1), curve(0), ql.makeQuoteHandle(10), 0.0625, 5, 0.16, 0.9, 0.1))
    option = vanilla(ql.Option.Put, 10, ql.AmericanExercise(TODAY, day(0.25)))
    coarse, fine = (price(option, ql.FdHestonVanillaEngine(model, steps, 300, 50)) for steps in (100, 200))
    return 2 * fine - coarse


def merton_call():
    """Bates' model with a variance that stays put."""
    process = ql.BatesProcess(
        curve(0.05), curve(0), ql.makeQuoteHandle(100), 0.0225, 1, 0.0225, 1e-4, 0, 0.1, -0.9, 0.45
    )
    return price(
        vanilla(ql.Option.Call, 100, ql.EuropeanExercise(day(0.25))), ql.BatesEngine(ql.BatesModel(process), 192)
    )


PRICES = {
    function.__name__: function for function in (american_put, bermudan_put, cash_dividend, heston_put, merton_call)
} | {
    "down_and_out": lambda: barrier(ql.Barrier.DownOut, 90, 0, 1, lognormal(100, 0.05, 0.2)),
    "rebate": lambda: barrier(ql.Barrier.UpOut, 105, 3, 0.5, lognormal(100, 0.08, 0.25, 0.04)),
}


@pytest.mark.parametrize("name", PRICES)
def test_quantlib_agrees(name):
    assert PRICES[name]() == pytest.approx(EVENT_CASES[name]().answer, rel=2e-4 if name == "heston_put" else 3e-5)


def test_the_references_of_the_random_families():
    line = brownian(0.04, 0.2, 0.06, 1.0)
    assert line.american((40 - 36 * np.exp(line.x)).clip(0), 1.0) == pytest.approx(4.486674, rel=2e-5)
    stays = between_barriers(np.zeros_like, np.ones_like, 0.0, 0.2, (-1, 1), (0, 0), np.ones_like, 0.0)
    assert stays**10 == pytest.approx(0.594373, rel=1e-5)
