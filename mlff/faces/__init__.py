"""Finding the faces in a photo, cutting them out, and judging their quality."""
