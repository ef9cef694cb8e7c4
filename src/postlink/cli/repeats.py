from postlink.cli.options import Command

RefusesRepeats = Command
