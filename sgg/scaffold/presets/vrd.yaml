# VRD's predicate detection, from labels and boxes alone. Set extract.backbone to use the photos.
data:
  format: vrd
  source: vrd
extract:
  backbone: null
train:
  learning_rate: 0.002
