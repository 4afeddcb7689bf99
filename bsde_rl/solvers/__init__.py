"""What each model does between an equation and a solution."""
