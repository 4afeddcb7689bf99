# @package model
learning_rate: 3e-2
iterations: 2000
rate_cuts: [0.4, 0.6, 0.8]
