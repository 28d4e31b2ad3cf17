"""Records an environment as MP4 or GIF. Frames stream to ffmpeg, so memory use stays flat."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from twinrl.common.core.extras import require_extra
from twinrl.common.core.writing import replacing
from twinrl.errors import UsageError

_PALETTE_PER_FRAME = "split[a][b];[a]palettegen=stats_mode=single[p];[b][p]paletteuse=new=1"
_FORMATS: dict[str, dict[str, Any]] = {
    ".mp4": {"macro_block_size": 2, "quality": 7, "output_params": ["-f", "mp4"]},
    ".gif": {
        "codec": "gif",
        "pix_fmt_out": "pal8",
        "macro_block_size": 1,
        "quality": None,
        "output_params": ["-vf", _PALETTE_PER_FRAME, "-f", "gif"],
    },
}


@contextmanager
def recording(env: gym.Env[Any, Any], path: Path) -> Iterator[Callable[[], None]]:
    """Yield a function that adds the environment's current picture to the video."""
    if path.suffix.lower() not in _FORMATS:
        raise UsageError(f"--video must end in .mp4 or .gif, and {path} does not")
    require_extra("imageio_ffmpeg", "a video needs")
    import imageio_ffmpeg

    env.reset(seed=0)
    height, width, _ = _picture(env).shape
    with replacing(path.absolute()) as partial:
        # ffmpeg would report a folder that cannot be written only as a broken pipe.
        partial.touch()
        fps = env.metadata.get("render_fps") or 30
        writer = imageio_ffmpeg.write_frames(
            str(partial),
            (width, height),
            fps=fps,
            ffmpeg_log_level="error",
            **_FORMATS[path.suffix.lower()],
        )
        with closing(writer):
            writer.send(None)
            yield lambda: writer.send(_picture(env))


def _picture(env: gym.Env[Any, Any]) -> np.ndarray[Any, Any]:
    return np.ascontiguousarray(env.render(), np.uint8)
