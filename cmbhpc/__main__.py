import sys

from cmbhpc.cli import main

if __name__ == "__main__":
    sys.exit(main())
