# The most accurate reference model, and the teacher of `small`.
extends: base
backbone: FacebookAI/roberta-base
optimizer: {lr: 5e-5}

tasks:
  paraphrase:
    train: {rows: 64000}

objectives:
  embeddings: {epochs: 1}
