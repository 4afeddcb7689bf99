"""Measurements of the solver: speed, calibration and the claims of the paper. Run them through make."""
