# Cosine similarity for STS, and layer-wise learning-rate decay.
extends: model-1.yaml
optimizer: {lr: 1.5e-5, head_lr: 1.5e-5, layer_decay: 0.95}
tasks:
  similarity: {head: cosine}
