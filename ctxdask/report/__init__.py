"""report.html, `ctxdask show`, and the lines that end a run."""
