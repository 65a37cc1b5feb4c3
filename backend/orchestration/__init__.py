"""The live loop: one thread for each project, which syncs it, learns from it and publishes its queue."""
