"""The parts of an HTML report: the page, its charts, and the sections that any classifier has."""
