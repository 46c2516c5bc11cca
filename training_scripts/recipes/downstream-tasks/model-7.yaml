# Model 2 with the heads of Model 5. STS keeps its cosine.
extends: model-2.yaml
tasks:
  sentiment: {head: mlp}
  paraphrase: {head: mlp}
