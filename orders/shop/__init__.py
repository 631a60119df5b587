"""The shop's identity, terms and payment instructions, which the owner edits in the admin."""
