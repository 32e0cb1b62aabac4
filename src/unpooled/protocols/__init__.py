"""The protocols, each written from one party's side. They touch no file, socket or clock."""
