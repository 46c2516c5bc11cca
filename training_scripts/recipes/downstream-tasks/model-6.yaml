# Loss weights: sqrt(total rows / task rows) / mean batch loss.
extends: model-1.yaml
loss_weights: balanced
