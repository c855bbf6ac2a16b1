"""What tells the course's text from a student's, in a notebook of any release."""
