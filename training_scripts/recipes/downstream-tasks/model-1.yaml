# "minBERT and Downstream Tasks" (Hong, Farah and Kalkat), Model 1: the baseline.
# Our choice: a step adds up the losses of 8 rows of each task, and an epoch ends with the smallest set (6,040 rows).
extends: course
freeze: nothing
sampling: mixed
batch_size: 24
loss_weights: summed
optimizer: {lr: 1e-5, head_lr: 1e-5, layer_decay: 1, weight_decay: 0, warmup: 0, schedule: constant, clip_norm: null}
evaluation: {times: 10, train_rows: 1000}
objectives: null
tasks:
  sentiment: &head {pooling: pooler, head: linear, dropout: 0.3, train: {rows: 60400}}
  paraphrase: &pair {<<: *head, encoding: siamese, features: [first, second]}
  similarity: *pair
