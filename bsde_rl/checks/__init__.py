"""What is checked of an equation and of the machine before any method relies on it."""
