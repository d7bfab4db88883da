"""What is said and drawn of a campaign. The terminal, the report, the page and the notebook only render it."""
