title: The default model on real photos, by backbone
variants:
  - {name: no photos, set: {extract.backbone: null}}
  - {name: dinov2-small}
  - {name: dinov2-base, set: {extract.backbone: "hf:facebook/dinov2-base"}}
  - {name: siglip-base, set: {extract.backbone: "hf:google/siglip-base-patch16-224"}}
  - {name: freq, set: {train.head: freq}, baseline: dinov2-small}
  - {name: frequency bias, set: {train.frequency_bias: true}, baseline: dinov2-small}
seeds: 3
folds: 5
