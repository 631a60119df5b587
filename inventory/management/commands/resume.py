from inventory.management.commands import pause


class Command(pause.Command):
    help = "Sell again after a pause."
    paused = False
