"""What runs a request, with no HTTP in it: admission, jobs, the steps of a run, and metrics."""
