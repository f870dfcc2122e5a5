# VG150 with the field's standard detector, through all three tasks.
data:
  format: vg150
  source: vg150
extract:
  detector: maskrcnn:model_final.pth
  backbone: null
  boxes: [annotated, detected]
train:
  head: transformer
  width: 512
  epochs: 4
  learning_rate: 0.0003
stages:
  tasks: [predcls, sgcls, sgdet]
