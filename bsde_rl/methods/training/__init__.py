"""The optimisation loop and its optimisers, which every model with a network shares."""
