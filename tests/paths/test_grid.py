from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from bsde_rl import Discretization
from bsde_rl.checks.prepare import bind
from bsde_rl.equations import HJB
from bsde_rl.paths.grid import make_grid

BREAKPOINTS = st.lists(st.integers(1, 199), max_size=12, unique=True).map(
    lambda days: tuple(sorted(n / 100 for n in days))
)


def problem(grading, breakpoints=()):
    return replace(bind(HJB(dim=1, horizon=2.0), Discretization(grading), "cpu"), breakpoints=breakpoints)


@given(st.integers(1, 50), st.floats(1, 3), st.floats(0.02, 0.98), st.floats(0, 1.9), BREAKPOINTS, st.booleans())
def test_grids_rise_through_every_breakpoint_and_their_weights_add_up(
    steps, grading, jitter, start, breakpoints, finer
):
    starts, jitters = torch.tensor([[start, 0.0], [jitter, 0.5]], dtype=torch.float64)
    grid = make_grid(problem(grading, breakpoints), steps, starts, jitters)
    grid = grid.refine() if finer else grid
    assert grid.times[0].tolist() == starts.tolist()
    assert grid.times[-1].tolist() == [2, 2]
    assert (grid.dt > 0).all()
    torch.testing.assert_close((grid.start_weight + grid.end_weight).sum(0), 2 - starts)
    for times, weights in zip(grid.times.T.tolist(), grid.end_weight.T.tolist(), strict=True):
        closing = {end for end, weight in zip(times[1:], weights, strict=True) if not weight}
        assert closing == {time for time in (*breakpoints, 2.0) if time > times[0]}


@given(st.integers(1, 50), st.floats(1, 3))
def test_refining_gives_the_regular_grid_of_twice_the_steps(steps, grading):
    grid = make_grid(problem(grading), steps, 0.5)
    torch.testing.assert_close(grid.refine().times, make_grid(problem(grading), 2 * steps, 0.5).times)
    assert torch.equal(grid.refine().coarsen().times, grid.times)


def test_the_time_left_runs_to_the_next_breakpoint():
    grid = make_grid(problem(1.0, (0.6,)), 4)
    assert grid.times[:, 0].tolist() == [0, 0.6, 1, 1.5, 2]
    assert grid.time_left[:, 0].tolist() == pytest.approx([0.6, 1.4, 1, 0.5])
