backbone: sentence-transformers/all-MiniLM-L6-v2
train: tickets.jsonl
tasks: [queue, topics, mentions]
