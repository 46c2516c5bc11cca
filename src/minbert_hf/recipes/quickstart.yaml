# A small model in about a minute, on the sample that ships with the package.
# A few hundred rows cannot teach an encoder to read pairs jointly, so the chosen heads build on the backbone's embeddings.
extends: course
backbone: sentence-transformers/all-MiniLM-L6-v2
defaults: auto
notes: Trained on a small sample that a language model wrote and labelled. Its dev scores come from the same sample.
sampling: proportional
batch_size: 16
optimizer: {lr: 6e-5, head_lr: 2e-3}  # the default would fit the encoder too closely to the sample's style
evaluation: {times: 3}

tasks:
  sentiment:
    class_weights: {negative: 3, neutral: 2, positive: 3}  # the sample is even, but real reviews are mostly moderate
    train:
      file: sample/sentiment-train.tsv
      epochs: 3
      credit: &credit "The minbert-hf sample: model-written and model-labelled. Apache-2.0."
    dev: sample/sentiment-dev.tsv
    test: null
  paraphrase:
    train: {file: sample/paraphrase-train.tsv, epochs: 2, credit: *credit}
    dev: sample/paraphrase-dev.tsv
    test: null
  similarity:
    train: {file: sample/similarity-train.tsv, epochs: 2, credit: *credit}
    dev: sample/similarity-dev.tsv
    test: null

objectives:
  embeddings: {epochs: 1}
