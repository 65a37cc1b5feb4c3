"""The HTTP server: the ML backend's routes, the dashboard, and monitoring."""
