"""`formrisk reproduce`: reruns a bundle from its raw files and compares the results."""
