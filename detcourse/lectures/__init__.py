"""The gallery of widgets, and the lessons' results for the book and the slides."""
