"""Time grids, noise, schemes, and the one loop that steps paths."""
