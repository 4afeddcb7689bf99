# @package model
start_range: [2, 4]
learning_rate: 1e-2
iterations: 30000
rate_cuts: [0.5, 0.83333]
