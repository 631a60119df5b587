from seckill.management.commands import backup
from seckill.ops.backups import restore_backup


class Command(backup.Command):
    help = "Load a backup into an empty database, migrate it, and pause every sale that has not closed."
    action = staticmethod(restore_backup)
