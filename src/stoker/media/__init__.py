"""From bytes to pixels: the native decoder, Pillow for everything else, and the seek cache."""
