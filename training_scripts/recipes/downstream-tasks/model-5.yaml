# Linear -> ReLU -> linear heads.
extends: model-1.yaml
tasks:
  sentiment: {head: mlp}
  paraphrase: {head: mlp}
  similarity: {head: mlp}
