# @package model
learning_rate: 1e-2
iterations: 500
