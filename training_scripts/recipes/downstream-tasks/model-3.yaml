# Unsupervised SimCSE beside the tasks, with 8 more rows in each step.
extends: model-1.yaml
batch_size: 32
objectives:
  simcse: {loss: simcse, pooling: pooler, rows: 60400}
