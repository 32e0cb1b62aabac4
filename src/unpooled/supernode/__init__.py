"""A party on a Flower SuperNode: `unpooled join --no-wait`, once for each message."""
