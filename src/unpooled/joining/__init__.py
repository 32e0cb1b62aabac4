"""Taking part in a real run: a journal, a transport and a clock around one party's protocols."""
