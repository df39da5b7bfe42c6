"""Neural networks. Each supplies a Flax module to the shared training loop.

Flax derives weight keys and random keys from Module class names and parameter names. Renaming one makes
stored weights incompatible.
"""
