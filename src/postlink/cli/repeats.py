"""click keeps the last value of a repeated option, which would drop an input in silence."""

from collections import Counter

import click

from postlink.cli import options

#: Besides files to read, the options that say what to use.
_CHOOSING = ("pid", "function", "cluster")


class RefusesRepeats(click.Command):
    """An input option that takes one value may be given once."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for option, times in Counter(given).items():
            is_input = option.type is options.PATH or option.name in _CHOOSING
            if times > 1 and is_input and not option.multiple and not ctx.resilient_parsing:
                cause = f"{option.opts[-1]} is given {times} times, but takes one value"
                raise click.UsageError(f"{cause}; run the command once for each", ctx)
        return super().parse_args(ctx, args)
