"""The data directory: the state database, the embedding cache, model files and their migrations."""
