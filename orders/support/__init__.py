"""Customer support: order search, and the export and erasure of a buyer. See docs/support.md."""
