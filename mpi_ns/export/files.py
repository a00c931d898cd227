"""The names of the files of an export and of a catalogue's entry."""

PAGE, DESCRIPTION, IMAGES = "index.html", "mpi.json", "planes"
RECORD, THUMBNAIL = "build.json", "thumbnail.jpg"
IMAGE_PATTERNS = f"{IMAGES}/alpha_[0-9]*.png", f"{IMAGES}/colour_[0-9]*.jpg", f"{IMAGES}/gloss_[0-9]*.jpg"
