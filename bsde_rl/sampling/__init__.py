"""From samples on grids to a value with its error bar. Nothing here knows what is sampled."""
