"""`python -m heedful`, which is what `torchrun -m heedful` starts."""

import sys

from heedful.pipeline.commands.main import main

if __name__ == "__main__":
    sys.exit(main())
