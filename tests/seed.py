"""The seed of every run that the tests train. `TEST_SEED=1 make test` shows whether a bound holds only by chance."""

import os

SEED = int(os.environ.get("TEST_SEED", 42))
