"""The optimisation loop, its optimisers and its losses."""
