"""How people write numbers, dates and missing values. All of it works on a column's distinct cells at once."""
