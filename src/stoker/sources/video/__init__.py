"""Sources of videos, and the clips that are cut from them."""
