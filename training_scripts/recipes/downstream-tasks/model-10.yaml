# The paper's best: Model 4 with the techniques of Models 2 and 6, and a deeper head for paraphrases alone.
extends: model-4.yaml
optimizer: {lr: 1.5e-5, head_lr: 1.5e-5, layer_decay: 0.95}
loss_weights: balanced
tasks:
  paraphrase: {head: mlp}
  similarity: {head: cosine}
