"""Equations, regions, time grids and paths: what every model shares."""
