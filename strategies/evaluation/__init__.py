"""Metrics, confidence intervals, stopping criteria and error bounds."""
