# The reference model on bert-base. docs/results.md gives its scores, and the evidence for these settings.
extends: course
sampling: mixed
batch_size: 64
dropout: 0
gradual_freeze: 0.75
optimizer: {lr: 6e-5}
evaluation: {times: 2, rows: 1000}
notes: >-
  The course's dev data also chose this recipe's settings. The reference runs' Quora training file (97,530 pairs) is
  smaller than the course's (141,506).

tasks:
  sentiment:
    ordinal_smoothing: 0.2
    train: {epochs: 2.5}
  paraphrase:
    swap_pairs: true
    train: {rows: 96000}
  similarity:
    swap_pairs: true
    train: {epochs: 3}

objectives:
  embeddings: {epochs: 1.5}
