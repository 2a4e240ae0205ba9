"""`hl.LanguageModel`: its text as tokens and windows, its recipe, and its continuations."""
