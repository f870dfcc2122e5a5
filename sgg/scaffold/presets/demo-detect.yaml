# The demo through all three tasks, on a small Detectron2 detector that a DVC stage fits.
detector:
  config: tiny
  steps: 600
  batch_size: 8
extract:
  detector: detectron2:detector/config.yaml
  weights: detector/model.pth
  backbone: null
  boxes: [annotated, detected]
  detections: 20
stages:
  fit_detector: true
  tasks: [predcls, sgcls, sgdet]
