# LANDMARK's recipe (Chang et al. 2023, section 4.1, and its code where the paper is silent).
stats:
  words: glove:glove.6B.200d.txt
train:
  head: transformer
  modules: [lam, lcm, eem]
  labels: detector
  width: 512
  frequency_bias: true
  context_loss: false
  loss: cross-entropy
  background: 1.0
  dropout: 0.1
  steps: 10000
  batch_size: 16
  pairs: 1000
  positive_share: 1.0
  optimizer: sgd
  learning_rate: 0.01
  weight_decay: 0.00001
  schedule: constant
  select: mR@100
  eem: {mu: null, width: 1024}
  bls: {threshold: 0.13, drop: 1.2, dropped: background}
