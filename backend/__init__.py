"""The server and the command line: everything that communicates with Label Studio, the disk or the user."""
