"""Every action and query of a user, as typed calls. The command line and the dashboard only parse and render."""
