"""The small run that the tests of the commands share."""

SIDE = 64
STEPS = 400
SMALL_MODEL = (
    *("--pipeline.model.start-resolution", 24, "--pipeline.model.resolution", 64),
    *("--pipeline.samples-per-batch", 4096),
)
PLAN = ("--max-num-iterations", STEPS, *SMALL_MODEL)

PLANES_SIZE = 64, 48
PLANES_PLAN = ("--max-num-iterations", 40)
