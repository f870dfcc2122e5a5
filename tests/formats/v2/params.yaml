data:
  demo_images: 10
device: cpu
extract:
  backbone: null
  boxes:
  - annotated
  - detected
  detections: 4
  detector: detectron2:detector/config.yaml
  grid: 1
  min_score: 0
  precision: float32
  weights: detector/model.pth
stats:
  samples: 2
  words: glove:words.txt
train:
  epochs: 1
  object_width: 8
  precision: float32
  width: 8
