"""The execution of jobs. It is the only package of `backend` that imports `models`, and therefore torch."""
