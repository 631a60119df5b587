"""Products, sales, their stock and its ledger."""
