"""`seckill lab --lock FILE`: runs a user's lock through five faults, at every Redis command boundary."""
