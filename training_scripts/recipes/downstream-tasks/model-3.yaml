# Unsupervised SimCSE beside the tasks, with as many rows as each of them.
extends: model-1.yaml
batch_size: 32
objectives:
  simcse: {loss: simcse, pooling: pooler, rows: 60400}
