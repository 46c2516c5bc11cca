backbone: sentence-transformers/all-MiniLM-L6-v2
tasks:
  sentiment:
    train:
      epochs: 4.0
      hub: SetFit/sst5
      course_file: ids-sst-train.csv
      columns: {}
      labelled: true
      credit: Stanford Sentiment Treebank (Socher et al. 2013).
    dev:
      hub: SetFit/sst5
      course_file: ids-sst-dev.csv
      columns: {}
      labelled: true
    test:
      hub: SetFit/sst5
      course_file: ids-sst-test-student.csv
      columns: {}
      labelled: true
    extra: {}
    dev_fraction: 0.1
    labels: [very negative, negative, neutral, positive, very positive]
    weight: 1.0
    swap_pairs: false
    ordinal_smoothing: 0.2
    tune_threshold: false
    examples: ['A warm, funny film that earns every one of its tears.', Two hours I will never get back.]
  paraphrase:
    train:
      rows: 96000
      hub: nyu-mll/glue
      subset: qqp
      course_file: quora-train.csv
      columns: {}
      labelled: true
      credit: Quora Question Pairs (Iyer, Dandekar and Csernai 2017). For non-commercial use only.
    dev:
      hub: nyu-mll/glue
      subset: qqp
      course_file: quora-dev.csv
      columns: {}
      labelled: true
    test:
      hub: nyu-mll/glue
      subset: qqp
      course_file: quora-test-student.csv
      columns: {}
      labelled: true
    extra: {}
    dev_fraction: 0.1
    labels: [not paraphrase, paraphrase]
    pair: true
    weight: 1.0
    swap_pairs: true
    ordinal_smoothing: 0.0
    tune_threshold: false
    examples:
    - ['How do I keep basil alive indoors?', 'What is the best way to grow basil indoors?']
    - ['How do I keep basil alive indoors?', 'Which dishes go well with basil?']
  similarity:
    train:
      epochs: 3.0
      hub: nyu-mll/glue
      subset: stsb
      course_file: sts-train.csv
      columns: {}
      labelled: true
      credit: STS Benchmark (Cer et al. 2017). Its scores are under CC BY-SA 4.0.
    dev:
      hub: nyu-mll/glue
      subset: stsb
      course_file: sts-dev.csv
      columns: {}
      labelled: true
    test:
      hub: nyu-mll/glue
      subset: stsb
      course_file: sts-test-student.csv
      columns: {}
      labelled: true
    extra: {}
    dev_fraction: 0.1
    range: [0.0, 5.0]
    pair: true
    weight: 1.0
    swap_pairs: true
    ordinal_smoothing: 0.0
    tune_threshold: false
    examples:
    - [A child is feeding ducks at a pond., A kid throws bread to the ducks.]
    - [A child is feeding ducks at a pond., The council approved the new budget.]
objectives:
  embeddings:
    epochs: 1.5
    loss: cosent
    tasks: [similarity]
    weight: 1.0
    when: alongside
    temperature: 0.05
    pooling: mean
    mask_rate: 0.15
    new_head: false
distillation:
  teacher: roberta
  tasks: [sentiment, similarity]
  weight: 0.5
  temperature: 2.0
data_dir: data
encoding: utf-8
freeze: auto
gradual_freeze: 0.0
dropout: 0.0
batch_size: 64
gradient_accumulation: 1
sampling: mixed
loss_weights: rows
optimizer: {layer_decay: 0.9, weight_decay: 0.01, warmup: 0.06, schedule: linear, clip_norm: 1.0, pcgrad: false}
precision: auto
activation_checkpointing: false
compile: false
seed: 0
evaluation: {times: 2, rows: 1000, train_rows: 0, overall: mean}
checkpoint: {every_minutes: 10.0, keep: 2}
trackers: []
notes: The course's dev data also chose this recipe's settings. The reference runs' Quora training file
  (97,530 pairs) is smaller than the course's (141,506).
