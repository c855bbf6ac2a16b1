"""Decide whose each file is, and put it in the class folder."""
