"""The local copy of a project: its tasks, their index by key, and their media files."""
