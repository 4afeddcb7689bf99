"""Multilevel Picard iteration: a second opinion on u(0, x0), with no network. docs/picard.md has the formulas."""

from bsde_rl.methods.picard.estimate import estimate_by_picard

__all__ = ["estimate_by_picard"]
