backbone: sentence-transformers/all-MiniLM-L6-v2
tasks:
  queue:
    train: tickets.csv
  duplicate:
    train: duplicates.csv
    encoding: siamese
    pooling: mean
    head: cosine
