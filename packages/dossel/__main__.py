import sys

from dossel.cli import main

sys.exit(main())
