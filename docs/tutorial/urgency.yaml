backbone: runs/support
tasks:
  urgency:
    train: {file: tickets.csv, columns: {label: Urgent}}
    pooling: mean
    class_weights: balanced
    metric: macro_f1
