# Burgers type, solved by logistic(t + mean x).
defaults:
  - /schema/burgers@_global_
