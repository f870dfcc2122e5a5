# The recipe of He et al. 2020 (sections 3.1 and 3.3).
train:
  head: product
  modules: [scene, transfer, calibration]
  frequency_bias: true
  context_loss: false
  loss: cross-entropy
  background: 1.0
  epochs: 40
  optimizer: sgd
  learning_rate: 0.001
  weight_decay: 0.0001
  select: R@100
