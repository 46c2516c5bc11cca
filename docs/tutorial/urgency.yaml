backbone: runs/support
train: tickets.jsonl
tasks:
  urgent:
    pooling: mean
    class_weights: balanced
    metric: macro_f1
