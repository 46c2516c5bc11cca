# The default recipe with all tasks in each step: what PCGrad needs, without PCGrad.
extends: course
sampling: mixed
