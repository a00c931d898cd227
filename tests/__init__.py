"""A regular package, so that a stray `tests` package of some dependency cannot hide it."""
