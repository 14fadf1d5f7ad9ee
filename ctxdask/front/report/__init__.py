"""report.html, and the pictures that `ctxdask show` shares with it."""
