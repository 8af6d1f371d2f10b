"""`GumbelMIPS`: the 2016 algorithms over stored noise."""
