"""Carry a student's work from the text that they started on to the chapter's current text."""
