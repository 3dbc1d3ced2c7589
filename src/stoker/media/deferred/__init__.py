"""Pillow images that note crops, resizes and flips, and carry them out in one native pass when pixels are wanted."""
