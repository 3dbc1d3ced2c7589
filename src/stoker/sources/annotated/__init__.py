"""Images with boxes, masks, keypoints or label images. A file for each format fills the same packed table."""
