backbone: runs/support
train: tickets.jsonl
tasks:
  urgent: {metric: macro_f1}
