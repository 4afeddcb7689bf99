# @package model
start_range: [0.3, 0.5]
learning_rate: 5e-4
iterations: 4000
