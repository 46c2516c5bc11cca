# "Improving BERT - Lessons from RoBERTa" (Lee, Prausnitz-Weinbaum and Song): a classifier for SST alone.
# Our choices, for all four classifiers: the rates, the batch sizes and the dropout.
extends: ../downstream-tasks/model-1.yaml
batch_size: 64
tasks:
  sentiment: {train: {epochs: 10}}
  paraphrase: null
  similarity: null
