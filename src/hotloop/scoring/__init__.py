"""What the models of tables and of text share in being judged: classes, their metrics, and the HTML report."""
