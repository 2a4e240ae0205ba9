"""Ready-made models: the estimators, their files, and the work behind the table commands."""
