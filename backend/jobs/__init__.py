"""Background jobs: their messages, and their transport to local or RQ workers."""
