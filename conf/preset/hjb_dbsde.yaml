# @package model
start_range: [0, 1]
learning_rate: 1e-2
iterations: 2000
