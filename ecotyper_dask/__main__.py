import sys

from ecotyper_dask.cli import main

sys.exit(main())
