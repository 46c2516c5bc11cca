# The SST classifier on a frozen encoder.
extends: sst-finetuned.yaml
freeze: encoder
optimizer: {head_lr: 1e-3}
