"""The hub: a durable mailbox that cannot read what it carries."""
