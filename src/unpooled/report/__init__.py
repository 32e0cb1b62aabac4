"""Results for people: the tables that the command prints, and the HTML report."""
