"""`labelloop demo`: a Label Studio of its own, with a sample project."""
