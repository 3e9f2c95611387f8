"""The names of an item's channels."""

Channels = tuple[str, ...]
GREY: Channels = ("grey",)
RGB: Channels = ("red", "green", "blue")


def channel_names(count: int, given: Channels = ()) -> Channels:
    """The names that a source gives, or else a picture's."""
    return given or {1: GREY, 3: RGB}.get(count) or tuple(f"channel{i}" for i in range(count))


def is_picture(channels: Channels) -> bool:
    """Grey and colour convert to each other. Other channels, such as MRI sequences, are each a grey image."""
    return channels in (GREY, RGB)
