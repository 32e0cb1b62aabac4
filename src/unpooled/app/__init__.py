"""The page with which a site takes part from a browser, on its own computer."""
