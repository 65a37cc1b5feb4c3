"""Measurement: holdout samples, the round that keeps them out of training, and accuracy."""
