"""Run a student's code in another process, which can reach nothing and answers in plain data."""
