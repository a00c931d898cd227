"""The names of the files of an export and of a catalogue's entry."""

PAGE, DESCRIPTION, IMAGES = "index.html", "mpi.json", "planes"
RECORD, THUMBNAIL = "build.json", "thumbnail.jpg"
IMAGE_PATTERNS = f"{IMAGES}/*_[0-9][0-9][0-9].avif", f"{IMAGES}/*_tiles.gz"
