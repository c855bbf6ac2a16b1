"""From a student's files to marks: read the notebook, check its answers, and total them."""
