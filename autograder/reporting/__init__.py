"""What leaves the class folder: marks, feedback and the report."""
