"""Whether our decoder gives the pixels of the JPEG library that the installed Pillow was built with.

Pillow's wheels have libjpeg-turbo, which ours follows. Other builds may have IJG's, which upsamples differently.
"""

import io
from functools import cache

import numpy as np
from PIL import Image

from stoker.media.renderer import Renderer
from stoker.plan.sample import ImageRef

_WIDTH, _HEIGHT = 27, 21


@cache
def decodes_as_we_do() -> bool:
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (_HEIGHT, _WIDTH, 3), np.uint8))
    for subsampling in range(3):
        noise.save(file := io.BytesIO(), "JPEG", subsampling=subsampling)
        theirs = Image.frombytes("RGB", noise.size, file.getvalue(), "jpeg", "RGB", "")
        if Renderer().plan(ImageRef(file.getvalue())).pixels().tobytes() != theirs.tobytes():
            return False
    return True
