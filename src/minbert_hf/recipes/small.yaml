# The fast reference model. Its teacher is the folder that `minbert train roberta` writes, or any of our models.
extends: base
backbone: sentence-transformers/all-MiniLM-L6-v2
distillation: {teacher: ./runs/roberta}
gradual_freeze: 0

tasks:
  sentiment:
    train: {epochs: 4}
  similarity:
    train: {epochs: 4}
