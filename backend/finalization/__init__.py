"""The end of a job: annotating the remaining tasks with the model, and exporting labels and models."""
