# The default recipe after further pre-training on the tasks' texts.
extends: course
objectives:
  mlm: {loss: mlm, when: before, rows: 30000}
