"""Recognise an equation by what it computes, so that a network is never paired with another.

Saved solutions hold these answers, so the points must never change.
"""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from bsde_rl.problem.agenda import Listed
from bsde_rl.problem.events import Event
from bsde_rl.problem.problem import Problem

_OF_VARIATION, _OF_SIZE = 1e-6, 3e-7  # the rounding of constants that were computed in float32 on another machine

Answers = dict[str, Tensor]


class Scales(NamedTuple):
    """Where x and u lie, and by how much they vary."""

    centre: Tensor
    spread: Tensor
    value: Tensor
    value_scale: Tensor


def _scatter(rows: int, columns: int, offset: int) -> Tensor:
    """Points in (-1, 1) from integer arithmetic, which unlike a random generator is the same everywhere."""
    index = torch.arange(offset, offset + rows * columns).view(rows, columns)
    return ((index * index % 65_521 * 40_503 + index * 7_919) % 65_537).double() / 32_768 - 1


class Fingerprint:
    """The equation's functions at fixed points around these scales."""

    def __init__(self, problem: Problem, scales: Scales) -> None:
        centre, spread, value, value_scale = (item.to(problem.device) for item in scales)
        rows = min(512, max(8, 2**16 // problem.size))
        t, size, y, shift = _scatter(4, rows, 1000).to(problem.device)
        self._t = (t + 1) / 2.01 * (1.0 if problem.stationary else problem.horizon)
        self._x = centre + spread * (3 * size[:, None] * _scatter(rows, problem.dim, 5000).to(t) + shift[:, None] ** 3)
        self._y, self._dw = value + 3 * value_scale * y, _scatter(rows, problem.noise_dim, 7000).to(t)
        self._z = self._dw * value_scale / problem.noise_dim**0.5
        self._weights = _scatter(1, problem.dim, 9000).to(t)[0]
        self.answers = self._ask(problem)

    def _ask(self, problem: Problem) -> Answers:
        problem = replace(problem, dtype=torch.float64, breakpoints=())  # a new one, which holds no copy of a constant
        t, x, weights = self._t, self._x, self._weights
        answers = {
            "x0 or horizon": torch.cat([problem.x0, t.new_tensor([problem.equation.horizon])]),
            "drift": problem.drift(t, x) @ weights,
            "diffuse": problem.diffuse(t, x, self._dw) @ weights,
            "driver": problem.driver(t, x, self._y, self._z),
            "terminal": problem.terminal(x),
        }
        if problem.steps_exactly:
            dt = ((1.0 if problem.stationary else problem.horizon) - t) / 4
            answers["exact_step"] = (problem.exact_step(t, x, dt, self._dw * dt.sqrt()[:, None]) - x) @ weights
        for item in problem.agenda.listed:
            answers |= self._ask_event(problem, item)
        return {name: part.nan_to_num(0.0, 0.0, 0.0).cpu() for name, part in answers.items()}

    def _ask_event(self, problem: Problem, item: Listed[Event]) -> Answers:
        t, x, answers = item.trial_times(self._t), self._x, {}
        if item.dates is not None:
            answers[f"{item.label}'s dates"] = t.new_tensor(item.dates)
        marks = _scatter(len(t), getattr(item.event, "mark_dim", 0), 11_000).to(t)
        for name in item.event.functions:
            found = problem.ask(item, name, t, x, *[marks] * (name == "move")).reshape(len(t), -1)
            answers[f"{item.label}'s {name}"] = found @ _scatter(1, found.shape[1], 9000).to(t)[0]
        return answers

    def difference(self, other: Answers) -> str | None:
        """The first part that differs. An exact step that only one side has leaves the equation the same."""
        if set(self.answers) - {"exact_step"} != set(other) - {"exact_step"}:
            return "list of events"
        for name, own in self.answers.items():
            theirs = other.get(name, own)
            if (
                own.shape != theirs.shape
                or ((own - theirs).abs() > _OF_VARIATION * own.std(correction=0) + _OF_SIZE * own.abs()).any()
            ):
                return name
        return None

    def change(self, problem: Problem) -> str | None:
        """The first part that this problem now answers otherwise."""
        return self.difference(self._ask(problem))
