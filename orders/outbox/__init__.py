"""The transactional outbox for order mail."""
