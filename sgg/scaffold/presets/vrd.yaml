# VRD's predicate detection, from labels and boxes alone. Set extract.backbone to use the photos.
data:
  format: vrd
  source: vrd
extract:
  backbone: null
train:
  head: grcnn
  frequency_bias: false  # VRD has too few triples for each class pair
  epochs: 16
  select: vrd/R@50
