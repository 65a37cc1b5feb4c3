"""The types that every other package shares: keys, label configs, answers, options, errors and the status."""
