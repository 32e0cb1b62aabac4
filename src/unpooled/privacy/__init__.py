"""What stands between a party's rows and the wire: masks, the guard and noise."""
