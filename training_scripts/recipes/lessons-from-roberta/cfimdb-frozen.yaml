# The CFIMDB classifier on a frozen encoder.
extends: cfimdb-finetuned.yaml
freeze: encoder
optimizer: {head_lr: 1e-3}
