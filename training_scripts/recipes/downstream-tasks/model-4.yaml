# SICK as extra STS data. The two sets share the task's 8 rows a step by their sizes.
extends: model-1.yaml
tasks:
  similarity:
    train: {rows: 34600}
    extra:
      sick:
        course_file: SICK_train.txt
        range: [1, 5]
        rows: 25800
        credit: SICK (Marelli et al. 2014). CC BY-NC-SA 3.0, for non-commercial use only.
