"""Delivery addresses, shipping fees and shipments. docs/shipping.md documents them."""
