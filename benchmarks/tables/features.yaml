title: Each head on real photos, without and with their features
variants:
  - {name: no photos, set: {extract.backbone: null}}
  - {name: features}
grid:
  train.head: [mlp, product, grcnn, motifs, transformer, imp, bgnn]
seeds: 1
folds: 5
