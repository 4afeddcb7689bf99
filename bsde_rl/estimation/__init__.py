"""From a trained network to a value with an error bar."""
