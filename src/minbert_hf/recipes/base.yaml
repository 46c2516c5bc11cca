# The reference model on bert-base. docs/results.md gives its scores, and the evidence for these settings.
extends: course
sampling: mixed
batch_size: 64
dropout: 0
gradual_freeze: 0.75
evaluation: {times: 2, rows: 1000}
notes: The course's dev data also chose this recipe's settings, in short runs on a smaller backbone.

tasks:
  sentiment:
    ordinal_smoothing: 0.2
    train: {epochs: 2.5}
  paraphrase:
    swap_pairs: true
    train: {rows: 64000}
  similarity:
    swap_pairs: true
    train: {epochs: 3}

objectives:
  embeddings: {epochs: 1.5}
