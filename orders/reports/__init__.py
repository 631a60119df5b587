"""Read-only reports: the audit and the CSV exports."""
