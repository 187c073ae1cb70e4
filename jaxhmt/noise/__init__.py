"""`NoiseModel`, its estimation, and the transforms that undo it.

Estimation runs through these modules in order: `exclusions`, `blocks`, the fits in `level` and `variance`,
`features`, `network`, `assessment` for one channel, and `estimation` for all channels and their `components`.
"""
