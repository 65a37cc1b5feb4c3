"""The command line. Slow imports are deferred into the commands, so that `--help` and `status` answer at once."""
