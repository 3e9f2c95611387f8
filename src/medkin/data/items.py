"""The table of items: one row a picture, or a slice of a volume."""

import pandas as pd

from medkin.console import listing
from medkin.errors import UserError
from medkin.io.channels import GREY, RGB, Channels, is_picture, numbered

# What is known of an item once it has been read.
READ = {
    "id": "Stable and unique: its source's id, and for a slice its number.",
    "source": "Its source's position in the catalogue's `sources`.",
    "case": "Its source's id, which the slices of a volume share.",
    "path": "The file or folder that, given as a query, reads as its source.",
    "slice": "Its place in its volume, if it has one.",
    "position": "Its place among its source's items, which leave out blank slices.",
    "source_label": "The class that its source's own segmentation gives it, if any.",
    "has_region": "Whether its mask holds anything. Missing where it has no mask.",
    "pixels": "A digest of its decoded pixels, alike in any file format.",
    "sketch": "A few numbers that outlast re-encoding and resizing.",
    "frame": "A digest of a DICOM frame's stored values, alike in its series and alone.",
    "channels": "The names of its channels, as a tuple.",
    "format": "Its file's format.",
    "stored_channels": "The channels in its file, which is 3 for grey saved as RGB.",
    "width": "Its own width in pixels.",
    "height": "Its own height in pixels.",
    "plane": "A slice's: axial, coronal or sagittal.",
    "spacing": "Millimetres between its own columns, rows and, in a volume, slices, as a tuple, if its file says.",
    "weight": "Its say in a case or patient: a slice's share of the most region, or else tissue, that one shows, or 1.",
    "left": "With the next three, the box that bounds its region, as shares of its width and height. NaN for none.",
    "top": "",
    "right": "",
    "bottom": "",
}
BOX = ["left", "top", "right", "bottom"]
# Where a data set's prepared pixels are. A query has `kept` in their place: whatever was kept of it in memory.
CACHED = {
    "key": "A digest of its files and masks, under which its features are cached.",
    "shard": "The cache's file that holds it.",
    "offset": "Its first byte there.",
}
# What tables, folders and the other items tell of it.
ANNOTATED = {
    "label": "The truth as text, for a task whose `column` this is.",
    "value": "The truth as a number, likewise.",
    "split": "train, val, test or excluded. Missing where it has none.",
    "has_row": "False where there are tables and none names it.",
    "patient": "Where none is known, its own picture's or volume's id, which its copies share.",
    "known_patient": "Whether `patient` is a real one.",
    "copy": "Shared by the copies of one picture.",
    "group": "Shared by the patients that copies tie together, who count as one.",
    "fold": "Its fold, as text, where `crossval` is given a column of them.",
    "original": "An `Original`, which reads its source again at its own resolution. A Dataset's items have none.",
}
# With this in front, each of `--data.columns` is a column too, of text.
COLUMN_PREFIX = "column:"


def shared_channels(items: pd.DataFrame) -> Channels:
    """The channels of a model for these items. Grey pictures among colour ones become colour."""
    found = set(items["channels"])
    return RGB if found == {GREY, RGB} else items["channels"].iloc[0]


def require_channels(own: Channels, wanted: Channels, name: object) -> None:
    """Refuse an item that a model of the `wanted` channels cannot read. Channels with no names fit by their number."""
    unnamed = (
        numbered(len(own)) in (own, wanted) and len(own) == len(wanted) and not any(map(is_picture, (own, wanted)))
    )
    if not (own == wanted or unnamed or (is_picture(own) and is_picture(wanted))):
        raise UserError(
            f"{name} has the channels {listing(own)}, but the model's images have {', '.join(wanted)}. "
            "Keep images of different kinds apart."
        )
