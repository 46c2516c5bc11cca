backbone: ../backbone
tasks:
  sentiment:
    train:
      file: ../sentiment-train.csv
      columns: {}
      labelled: true
    dev:
      file: ../sentiment-dev.csv
      columns: {}
      labelled: true
    extra: {}
    dev_fraction: 0.1
    weight: 1.0
    tune_threshold: false
  paraphrase:
    train:
      file: ../paraphrase-train.csv
      columns: {}
      labelled: true
    dev:
      file: ../paraphrase-dev.csv
      columns: {}
      labelled: true
    extra: {}
    dev_fraction: 0.1
    encoding: siamese
    weight: 1.0
    tune_threshold: false
  similarity:
    train:
      file: ../similarity-train.csv
      columns: {}
      labelled: true
    dev:
      file: ../similarity-dev.csv
      columns: {}
      labelled: true
    extra: {}
    dev_fraction: 0.1
    range: [0.0, 5.0]
    encoding: siamese
    pooling: mean
    head: cosine
    weight: 1.0
    tune_threshold: false
objectives: {}
encoding: utf-8
freeze: auto
dropout: 0.0
epochs: 1.0
batch_size: 8
gradient_accumulation: 1
sampling: proportional
loss_weights: rows
optimizer: {lr: 0.003, layer_decay: 0.9, weight_decay: 0.01, warmup: 0.06, schedule: linear, clip_norm: 1.0,
  pcgrad: false}
precision: fp32
activation_checkpointing: false
seed: 0
evaluation: {times: 2, rows: 2000, train_rows: 0, overall: mean}
checkpoint: {every_minutes: 10.0, keep: 2}
trackers: []
