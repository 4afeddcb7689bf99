# @package model
learning_rate: 3e-2
iterations: 4000
