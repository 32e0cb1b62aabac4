"""What a study's results give away to one party, at any privacy level."""
