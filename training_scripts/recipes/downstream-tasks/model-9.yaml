# Model 8 with a smaller weight for SST. The paper gives no number; our choice is half.
extends: model-8.yaml
tasks:
  sentiment: {weight: 0.5}
