"""Label Studio: its REST API, its label configs, its media files, and the queue that labelloop publishes to it."""
