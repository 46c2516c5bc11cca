# The default recipe with gradient surgery.
extends: mixed.yaml
optimizer: {pcgrad: true}
