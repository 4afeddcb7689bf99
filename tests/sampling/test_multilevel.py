import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from bsde_rl.noise import Noise
from bsde_rl.sampling.multilevel import SLOW, SMOOTH, Level, Multilevel
from bsde_rl.sampling.tally import Tally

CPU = torch.device("cpu")


def noiseless(mean_on, base, grids, orders=SMOOTH):
    levels = [Level(base, False), *(Level(steps, True) for steps in grids)]
    levels[0].plain.add(torch.full((2,), mean_on(base), dtype=torch.float64))
    for level in levels[1:]:
        level.differences = [Tally()]
        level.differences[0].add(torch.full((2,), mean_on(level.steps) - mean_on(level.steps / 2), dtype=torch.float64))
    return Multilevel(None, None, orders, levels)


@given(st.floats(-9, 9), st.floats(-9, 9), st.sampled_from([4, 8, 16, 32, 128]))
def test_extrapolation_cancels_two_orders_from_any_base(first, second, base):
    assert noiseless(lambda n: 3 + first / n + second / n**2, base, [8, 16, 32]).value == pytest.approx(3)


@given(st.floats(0.5, 4), st.sampled_from([4, 32, 128]))
def test_the_bias_bound_holds_at_any_order_from_one_half_up(order, base):
    ladder = noiseless(lambda n: 3 + n**-order, base, [8, 16, 32])
    assert abs(ladder.value - 3) <= ladder.bias() + 1e-12


@given(st.floats(-9, 9), st.floats(-9, 9), st.sampled_from([4, 32, 128]))
def test_a_slow_ladder_cancels_orders_one_half_and_one(half, first, base):
    assert noiseless(lambda n: 3 + half / n**0.5 + first / n, base, [8, 16, 32], SLOW).value == pytest.approx(3)


@pytest.mark.parametrize("base", [4, 32, 64, 128, 1024])
def test_its_bound_holds_at_any_order_from_one_quarter_up(base):
    for order in torch.linspace(0.25, 4, 151).tolist():
        ladder = noiseless(lambda n, order=order: 3 + n**-order, base, [8, 16, 32], SLOW)
        assert abs(ladder.value - 3) <= ladder.bias() + 1e-12, order


@given(st.integers(0, 99), st.floats(-1e9, 1e9), st.integers(1, 7))
def test_a_tally_does_not_depend_on_batching_or_offset(seed, offset, batches):
    sample, tally = Noise(CPU, seed).normal(4000, dtype=torch.float64), Tally()
    for batch in (sample + offset).chunk(batches):
        tally.add(batch)
    assert tally.mean - offset == pytest.approx(sample.mean().item(), abs=1e-5)
    assert sample.var().item() < tally.variance < 1.05 * sample.var().item()
