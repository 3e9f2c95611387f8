"""The names of an item's channels."""

Channels = tuple[str, ...]
GREY: Channels = ("grey",)
RGB: Channels = ("red", "green", "blue")


def numbered(count: int) -> Channels:
    """The names of channels that have none."""
    return tuple(f"channel{i}" for i in range(count))


def channel_names(count: int, given: Channels = ()) -> Channels:
    """The names that a source gives, or else a picture's."""
    return given or {1: GREY, 3: RGB}.get(count) or numbered(count)


def is_picture(channels: Channels) -> bool:
    """Grey and colour convert to each other. Other channels, such as MRI sequences, are each a grey image."""
    return channels in (GREY, RGB)
