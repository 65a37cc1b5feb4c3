"""Single-label and multi-label classification with an ensemble of linear heads."""
