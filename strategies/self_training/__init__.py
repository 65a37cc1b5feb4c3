"""Selection of pseudo-labels for self-training."""
