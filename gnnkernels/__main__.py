import sys

from gnnkernels.cli import main

sys.exit(main())
