# The photos, the source annotations and the feature store are not named here: hashing them would be slow, and a
# queued experiment would copy them. The always_changed stages check those themselves, and write small outputs that
# change only when they do. `persist` keeps DVC from deleting an output before its successor is whole.
stages:
  prepare:
    cmd:
      - sgg prepare
      - sgg stamp
    always_changed: true
    params: [data]
    outs:
      - data/scenes.jsonl: {persist: true}
      - data/vocabulary.json: {persist: true}
      - data/arrays: {persist: true}
      - data/summary.json: {persist: true}
      - data/stamps: {persist: true}

  extract:
    cmd: sgg extract
    always_changed: true
    deps: [data/summary.json]
    params: [extract]
    outs:
      - cache/index.json: {persist: true}

  stats:
    cmd: sgg stats
    deps: [data/summary.json, data/stamps/stats.json, data/stamps/words.json, cache/index.json]
    params: [stats]
    outs:
      - priors/priors.npz: {persist: true}
      - priors/predicates.csv: {persist: true}
      - priors/classes.csv: {persist: true}
      - priors/triples.csv: {persist: true}
      - priors/marginals.csv: {persist: true}
      - priors/long_tail.png: {persist: true}
    metrics:
      - priors/summary.json: {persist: true}

  train:
    cmd: sgg train
    deps: [data/summary.json, data/stamps/train.json, data/stamps/code.json, cache/index.json, priors/priors.npz]
    params: [train]
    outs:
      - runs/main/model: {persist: true}
      - runs/main/curves.csv: {persist: true}
      - runs/main/losses.csv: {persist: true}

  eval:
    cmd: sgg eval
    deps: [runs/main/model, data/stamps/eval.json, data/stamps/zero_shot.json]
    params: [eval]
    outs:
      - runs/main/metrics/val.csv: {persist: true}
      - runs/main/metrics/val.npz: {persist: true}
    metrics:
      - runs/main/metrics/val.json: {persist: true}

plots:
  - priors/long_tail.png
  - Loss:
      template: .dvc/plots/losses.json # a line for each term, whatever the model's terms are
      x: epoch
      y: {runs/main/losses.csv: value}
  - Validation recall:
      x: epoch
      y: {runs/main/curves.csv: [R@50, mR@50]}
      y_label: percent
  - Recall by predicate:
      template: bar_horizontal_sorted
      x: R@50
      y: {runs/main/metrics/val.csv: predicate}
