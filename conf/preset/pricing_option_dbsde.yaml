# @package model
start_range: [15, 18]
learning_rate: 5e-3
iterations: 4000
