backbone: /project/backbone
tasks:
  mood:
    train:
      file: /project/reviews.csv
      columns: {text: text, label: mood}
      labelled: true
    extra: {}
    dev_fraction: 0.1
    weight: 1.0
    swap_pairs: false
    ordinal_smoothing: 0.0
    tune_threshold: false
  similarity:
    train:
      file: /project/pairs.csv
      columns: {}
      labelled: true
    extra: {}
    dev_fraction: 0.1
    range: [0.0, 5.0]
    weight: 1.0
    swap_pairs: false
    ordinal_smoothing: 0.0
    tune_threshold: false
objectives:
  embeddings: {loss: cosent, weight: 1.0, when: alongside, temperature: 0.05, pooling: mean, mask_rate: 0.15,
    new_head: false}
distillation:
  teacher: /project/teacher
  tasks: [mood, similarity]
  weight: 0.5
  temperature: 2.0
encoding: utf-8
freeze: auto
gradual_freeze: 0.0
dropout: 0.0
epochs: 0.5
batch_size: 12
gradient_accumulation: 1
sampling: mixed
loss_weights: rows
optimizer: {lr: 0.003, layer_decay: 0.9, weight_decay: 0.01, warmup: 0.06, schedule: linear, clip_norm: 1.0,
  pcgrad: false}
precision: fp32
activation_checkpointing: false
compile: false
seed: 0
evaluation: {times: 1, rows: 2000, train_rows: 0, overall: mean}
checkpoint: {every_minutes: 10.0, keep: 2}
trackers: []
