"""Uses of a solution: the error of Z, hedges and closed-loop control."""
