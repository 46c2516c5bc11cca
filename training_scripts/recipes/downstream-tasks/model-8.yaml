# Model 7 with SimCSE and loss weights.
extends: model-7.yaml
loss_weights: balanced
batch_size: 32
objectives:
  simcse: {loss: simcse, pooling: pooler, rows: 60400}
