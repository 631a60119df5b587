"""Process launchers, first-run set-up, backups and Nginx."""
