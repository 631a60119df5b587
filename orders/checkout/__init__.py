"""The checkout. Start reading at `purchase.place_orders`."""
