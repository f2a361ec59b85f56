"""The `ferrule` command. It runs inside this process, so that Python plugins work in it."""

import os
import signal
import sys

from ferrule import Error, _core
from ferrule._plugins import load_plugins


def main() -> None:
    if sys.argv[1:2] == ["chat"]:
        from ferrule._text import chat

        sys.exit(chat.main(sys.argv[2:]))
    # Python's handlers would wait for native code to return.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    if sys.argv[1:2] == ["exec"]:
        # Python ignores these, and the program that is started would inherit that.
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    try:
        load_plugins([])
    except Error as error:
        sys.exit(f"error: {error}")
    sys.exit(_core.run_program([os.fsencode(word) for word in ["ferrule", *sys.argv[1:]]]))


if __name__ == "__main__":
    main()
