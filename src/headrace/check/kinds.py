"""Every kind of finding. An error would stop training or teach it something wrong."""

ERRORS = {
    "bad record": "a line or an entry cannot be read",
    "missing file": "the file does not exist",
    "unreadable file": "the file is empty, cut off, damaged or too large",
    "unknown class": "the training set lacks a class of this one",
    "reversed box": "a box ends before it starts",
    "outside box": "a box lies well outside its image",
    "tiny box": "a box is given as shares of the image, not in pixels",
    "wrong size": "the annotation gives another size than the image has",
    "unknown character": "the vocabulary lacks a character of the transcript",
    "long clip": "the clip is longer than the manifest says, so its batch would pass a bucket's cap",
    "short clip": "the clip has too few frames for its transcript",
}
WARNINGS = {
    "empty box": "a box has no area, and is left out",
    "clipped box": "a box reaches just past the edge, and is clipped",
    "stray labels": "a label file has no image",
    "unlabelled image": "an image has no annotation file",
    "missing split": "a split that the YAML file names is not there, and was not checked",
    "misnamed file": "the content is of another format than the name says",
    "odd mode": "the image is not 8-bit RGB, and is converted",
    "EXIF rotation": "the image is stored turned or mirrored, and is loaded upright",
    "label gap": "a label has no samples",
    "class imbalance": "one class is at least ten times as frequent as another",
    "class mismatch": "two sets number their classes differently",
    "duplicate": "two records have the same content",
    "overlap": "a record is also in another of the sets",
    "mixed sample rates": "the clip has another rate than most",
    "wrong duration": "the manifest gives a longer duration than the file has",
    "silence": "the clip stays below -60 dB",
    "empty transcript": "the transcript is empty",
}
KINDS = ERRORS | WARNINGS
