-- Argument: the token.
-- Result: 1 if it holds the lock, else 0.
return is_caller_holder() and 1 or 0
