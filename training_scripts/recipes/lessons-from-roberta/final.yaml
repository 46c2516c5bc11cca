# The paper's final model: extra data, the cosine as a feature, heavy dropout, and all tasks in each step by size.
# Our choices: 32 rows a step, linear heads, and which task gets which of the paper's dropout rates.
extends: ../downstream-tasks/model-1.yaml
batch_size: 32
epochs: 10
optimizer: {lr: 1e-6, head_lr: 1e-6}
evaluation: {overall: course}
tasks:
  sentiment:
    dropout: 0.5
    extra:
      cfimdb:
        course_file: ids-cfimdb-train.csv
        classes: {0: [very negative, negative], 1: [positive, very positive]}
        credit: CFIMDB, from Stanford's CS224N.
  paraphrase:
    dropout: 0.5
    extra:
      mrpc:
        course_file: msr_paraphrase_train.txt
        credit: MRPC (Dolan and Brockett 2005). For non-commercial use only.
      stackexchange:
        course_file: stackexchange-title-pairs.tsv
        credit: Stack Exchange users, collected by Bogdanova et al. 2015. CC BY-SA.
  similarity:
    dropout: 0.4
    features: [first, second, cosine]
    extra:
      sick:
        course_file: SICK_train.txt
        range: [1, 5]
        credit: SICK (Marelli et al. 2014). CC BY-NC-SA 3.0, for non-commercial use only.
