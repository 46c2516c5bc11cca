# The default recipe with unsupervised SimCSE on the tasks' texts.
extends: course
objectives:
  simcse: {loss: simcse, rows: 15000}
