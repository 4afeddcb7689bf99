# @package model
start_range: [40, 50]
learning_rate: 8e-3
iterations: 6000
