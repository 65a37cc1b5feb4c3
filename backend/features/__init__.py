"""From the content of tasks to feature matrices: encoder selection, embeddings, projections and the candidate pool."""
