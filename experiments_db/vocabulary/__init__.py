"""What all three packages share: problems, records, expressions and errors. Nothing here touches a database."""
