# @package model
start_range: [2, 4]
learning_rate: 5e-3
iterations: 4000
