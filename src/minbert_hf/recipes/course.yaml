# SST-5, Quora and STS-B: from the Hub, or with --data-dir from a folder in the layout of Stanford's CS224N project.
# It trains them plainly. The other built-in recipes and the papers' experiments start from it.
backbone: google-bert/bert-base-uncased
defaults: plain
sampling: annealed

tasks:
  sentiment:
    labels: [very negative, negative, neutral, positive, very positive]
    train:
      hub: SetFit/sst5
      course_file: ids-sst-train.csv
      epochs: 4
      credit: Stanford Sentiment Treebank (Socher et al. 2013).
    dev: {hub: SetFit/sst5, course_file: ids-sst-dev.csv}
    test: {hub: SetFit/sst5, course_file: ids-sst-test-student.csv}
    examples:
      - A warm, funny film that earns every one of its tears.
      - Two hours I will never get back.

  paraphrase:
    pair: true
    labels: [not paraphrase, paraphrase]
    train:
      hub: nyu-mll/glue
      subset: qqp
      course_file: quora-train.csv
      rows: 55000
      credit: Quora Question Pairs (Iyer, Dandekar and Csernai 2017). For non-commercial use only.
    dev: {hub: nyu-mll/glue, subset: qqp, course_file: quora-dev.csv}
    test: {hub: nyu-mll/glue, subset: qqp, course_file: quora-test-student.csv}
    examples:
      - ["How do I keep basil alive indoors?", "What is the best way to grow basil indoors?"]
      - ["How do I keep basil alive indoors?", "Which dishes go well with basil?"]

  similarity:
    pair: true
    range: [0, 5]
    train:
      hub: nyu-mll/glue
      subset: stsb
      course_file: sts-train.csv
      epochs: 4
      credit: STS Benchmark (Cer et al. 2017). Its scores are under CC BY-SA 4.0.
    dev: {hub: nyu-mll/glue, subset: stsb, course_file: sts-dev.csv}
    test: {hub: nyu-mll/glue, subset: stsb, course_file: sts-test-student.csv}
    examples:
      - [A child is feeding ducks at a pond., A kid throws bread to the ducks.]
      - [A child is feeding ducks at a pond., The council approved the new budget.]

objectives:
  embeddings: {loss: cosent, tasks: [similarity], epochs: 1.5}
