# A classifier for CFIMDB alone.
extends: sst-finetuned.yaml
batch_size: 8
tasks:
  sentiment:
    labels: [negative, positive]
    train: {course_file: ids-cfimdb-train.csv, epochs: 10, credit: "CFIMDB, from Stanford's CS224N."}
    dev: {course_file: ids-cfimdb-dev.csv}
    test: null
