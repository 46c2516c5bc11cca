# The default recipe with gradient surgery, which needs all tasks in each step.
extends: base
sampling: mixed
optimizer: {pcgrad: true}
