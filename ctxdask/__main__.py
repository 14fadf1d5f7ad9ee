import sys

from ctxdask.front.cli import main

if __name__ == "__main__":
    sys.exit(main())
