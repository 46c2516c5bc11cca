"""The model, from text to answers.

These files travel with every saved model as remote code. They stay flat, import each other by name, and need nothing
beyond torch, transformers and what those install.
"""
