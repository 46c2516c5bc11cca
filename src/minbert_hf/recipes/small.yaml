# The fast reference model. Its teacher is the folder that `minbert train roberta` writes.
extends: base
backbone: sentence-transformers/all-MiniLM-L6-v2
gradual_freeze: 0
optimizer: {lr: null}  # the default, which is higher for a narrow encoder
distillation:
  teacher: ./runs/roberta
  tasks: [sentiment, similarity]  # Quora has labels to spare, and a taught pair costs as much as three labelled ones

tasks:
  sentiment:
    train: {epochs: 4}
