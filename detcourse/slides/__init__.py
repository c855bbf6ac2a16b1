"""Each chapter's lecture as a reveal.js deck, from its text in slides/ and its results."""
