"""A party's own table: reading it, describing it and encoding it."""
