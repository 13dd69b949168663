"""The built-in presets."""

from zoo_core import Register, hookimpl

_PRESETS = {
    "videomae": "VideoMAE on Kinetics: 16×4 frames, 5×3 views of 224",
    "videomae-ssv2": "VideoMAE on Something-Something: 16 segments, 2×3 views of 224",
    "timesformer": "TimeSformer: 8×32 frames, 1×3 views of 224",
    "slowfast": "SlowFast 8×8: 32×2 frames and the key slow, 10×3 views of 256",
    "x3d-s": "X3D-S: 13×6 frames, 10×3 views of 182",
    "x3d-m": "X3D-M: 16×5 frames, 10×3 views of 256",
}


@hookimpl
def register_presets(register: Register) -> None:
    for name, summary in _PRESETS.items():
        register(name, f"{__name__}._presets:{name.replace('-', '_')}", summary=summary)
