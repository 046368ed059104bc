"""`python app -i DIR -o DIR`: the entry point of a MONAI Deploy application, and the same job as `pgssd run`."""

import sys

from pgssd.app.cli.main import main

if __name__ == "__main__":
    main(["run", *sys.argv[1:]])
