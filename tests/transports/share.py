"""Run `unpooled` as on a network share that is the folder `mail`.

SMB remembers for seconds that a name was not there. This share remembers it for good, so a party
that looks for a name too early never sees that file. Files that match the pattern in the variable
UNREADABLE are closed to this party.
"""

import errno
import io
import os
from pathlib import PurePath

from unpooled.cli.main import main

absent = set()


def through_share(call):
    def remembering(path, *arguments, **options):
        if isinstance(path, int) or PurePath(path).parent.name != "mail":
            return call(path, *arguments, **options)
        name = PurePath(path)
        if name in absent:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))
        if name.match(os.environ.get("UNREADABLE", "nothing")):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        try:
            return call(path, *arguments, **options)
        except FileNotFoundError:
            absent.add(name)
            raise

    return remembering


if __name__ == "__main__":
    os.stat, io.open = through_share(os.stat), through_share(io.open)
    main()
