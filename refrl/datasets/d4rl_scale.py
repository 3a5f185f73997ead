"""The returns that D4RL scores as 0 and as 100: a random policy's and an expert's."""

# From d4rl/infos.py; the same for versions 0 to 2.
REFERENCE_SCORES = {
    "halfcheetah": (-280.178953, 12135.0),
    "hopper": (-20.272305, 3234.3),
    "walker2d": (1.629008, 4592.3),
    "ant": (-325.6, 3879.7),
}
