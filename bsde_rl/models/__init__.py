"""The networks of the three models."""
