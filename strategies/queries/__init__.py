"""Query strategies, which rank the unlabelled items for annotation."""
