backbone: backbone
tasks:
  mood: {train: reviews.csv}
  animal: {train: reviews.csv}
  similarity: {train: pairs.csv, range: [0, 5]}
objectives:
  embeddings: {loss: cosent, epochs: 1}
distillation: {teacher: teacher, tasks: [mood, similarity]}
sampling: mixed
batch_size: 12
epochs: 2
dropout: 0
precision: fp32
optimizer: {lr: 3e-3}
