"""The buyer's views, templates and scripts."""
