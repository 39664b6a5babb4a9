"""A package, so that `tests.ray` cannot hide `ray`, here or on the workers of a cluster."""
