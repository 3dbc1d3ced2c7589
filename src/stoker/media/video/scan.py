"""Builds a video's frame table. Headers are not believed: the packets are counted, or else the decoded frames."""

import contextlib
import itertools
import struct
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np

from stoker.core.errors import BadImageError
from stoker.media.seek_cache import SeekCache
from stoker.media.video.container import VideoFile, packets_of, pyav, video_stream
from stoker.media.video.decoding import MismatchError, checksum, damaged, frames_from
from stoker.media.video.table import FrameTable, Stream, remembered

MOST_FRAMES = 10_000_000

# Here a packet is one frame, and its timestamp is the frame's.
_PLAIN_CONTAINERS = ("mov", "matroska")
_PLAIN_CODECS = ("h264", "hevc", "vp9", "av1", "mjpeg", "prores", "ffv1")
_SETTINGS = "width height pix_fmt codec_tag bits_per_coded_sample color_range colorspace reorder_depth".split()
_CHANGES = ("palette", "new_extradata", "param_change")
_LONGEST_LEAD = 32  # bytes of a container's own, between a packet's position and its content
_PROBED = 4  # frames


def table_of(file: VideoFile, strict: bool, cache: SeekCache | None) -> FrameTable:
    name = file.version and f"{pyav().ffmpeg_version_info} {strict} {file.version}"
    return remembered(name, cache, lambda: scan(file, strict, decodes_all=not strict))


def scan(file: VideoFile, strict: bool, decodes_all: bool) -> FrameTable:
    """Unless it is told to, it decodes more than the first frames only where the packets leave a doubt."""
    with video_stream(file, strict) as stream, file.open() as raw:
        found = _Scan(stream, raw, strict)
        plain = stream.container.format.name.partition(",")[0] in _PLAIN_CONTAINERS
        found.run(decodes_all or not (plain and stream.codec_context.codec.canonical_name in _PLAIN_CODECS))
        table = found.table()
    if table is None:
        return scan(file, strict, decodes_all=True)
    if table.stream.direct and not _decodes_alone(file, table, strict, found.checks):
        table = table._replace(stream=table.stream._replace(direct=False), places=np.array(found.times, np.int64))
    return table


class _Scan:
    def __init__(self, stream: Any, raw: BinaryIO, strict: bool) -> None:
        self._stream, self._decoder, self._raw, self._strict = stream, stream.codec_context, raw, strict
        self._settings = {name: _setting(self._decoder, name) for name in _SETTINGS}
        self._first: Any = None
        self._complete = self._changes = False
        self._offsets: list[int] | None = []
        self._sizes: list[int] = []
        self._key_packets: list[int] = []
        self._sequence_headers: set[bytes] = set()
        self._shown: list[tuple[int | None, int]] = []  # the timestamp and the number of each packet that is shown
        self._decoded: list[int | None] = []  # each frame's packet
        self.times: list[int] = []
        self.checks: list[int] = []

    def run(self, decodes_all: bool) -> None:
        self._complete = decodes_all
        for number, packet in enumerate(self._packets()):
            if number >= MOST_FRAMES:
                raise BadImageError(f"the video is above the limit of {MOST_FRAMES:,} frames")
            if packet.is_corrupt and self._strict:
                raise BadImageError(f"the video is cut short or damaged at packet {number}, offset {packet.pos}")
            self._note(number, packet)
            if decodes_all or len(self._decoded) < _PROBED:
                packet.pts = number
                self._decode(packet)
        if decodes_all or len(self._decoded) < _PROBED:
            self._decode(None)
            self._complete = True
        if self._first is None:
            raise BadImageError("the video has no frames")

    def table(self) -> FrameTable | None:
        """None if the packets alone do not tell the frames."""
        order = self._decoded if self._complete else self._order_of_packets()
        if order is None:
            return None
        is_known = None not in order and len(set(order)) == len(order) and not self._changes
        packets = np.array(order if is_known else [], np.int64)
        first, codec = self._first, self._decoder.codec.canonical_name
        extradata = self._decoder.extradata or b""
        stream = Stream(
            self._decoder.name,
            {name: value for name, value in self._settings.items() if value is not None},
            extradata.hex(),
            first.width,
            first.height,
            _orientation(first),
            float(self._stream.average_rate or 0),
            len(order),
            direct=self._offsets is not None and is_known,
            # In HEVC such a frame may still be referenced from a higher temporal layer.
            skips=codec != "hevc" or (len(extradata) > 21 and extradata[0] == 1 and extradata[21] >> 3 & 7 == 1),
        )
        return FrameTable(
            stream,
            np.array(self._offsets if stream.direct else self.times, np.int64),
            np.array(self._sizes, np.int64),
            packets,
            np.flatnonzero(np.isin(packets, self._key_packets)),
            np.array(self.checks if self._complete else [], np.int64),
        )

    def _packets(self) -> Iterator[Any]:
        try:
            yield from packets_of(self._stream)
        except pyav().FFmpegError as error:
            if self._strict or isinstance(error, OSError):
                raise BadImageError(f"the video is damaged after packet {len(self._sizes)}: {error.strerror}") from None

    def _note(self, number: int, packet: Any) -> None:
        self._sizes.append(packet.size)
        self.times.append(packet.dts or packet.pts or 0)
        self._changes |= any(map(packet.has_sidedata, _CHANGES))
        if packet.is_keyframe:
            self._key_packets.append(number)
            self._sequence_headers.update(_sequence_headers(self._decoder.name, memoryview(packet)))
        if not packet.is_discard:
            self._shown.append((packet.pts, number))
        if self._offsets is not None:
            lead, content = -1, bytes(packet)
            if packet.pos is not None:
                self._raw.seek(packet.pos)
                lead = self._raw.read(len(content) + _LONGEST_LEAD).find(content)
            if lead < 0:
                self._offsets = None
            else:
                self._offsets.append(packet.pos + lead)

    def _decode(self, packet: Any) -> None:
        try:
            frames = self._decoder.decode(packet)
        except pyav().FFmpegError as error:
            if self._strict:
                raise damaged(f"at frame {len(self._decoded)}: {error.strerror}") from None
            frames = []
        for frame in frames:
            if frame.is_corrupt and self._strict:
                raise damaged(f"at frame {len(self._decoded)}")
            self._first = self._first or frame
            self._decoded.append(frame.pts)
            self.checks.append(checksum(frame))

    def _order_of_packets(self) -> list[int | None] | None:
        times = {time for time, _ in self._shown}
        if None in times or len(times) < len(self._shown) or self._key_packets[:1] != [0] or self._changes:
            return None
        order: list[int | None] = [number for _, number in sorted(self._shown)]
        if self._first.interlaced_frame or (self._decoder.name == "h264" and self._has_open_gop()):
            return None
        if len(self._sequence_headers) > 1:
            return None
        # A stream that was copied out of an AVI may reorder its frames, and have timestamps that only count packets.
        if self._decoder.has_b_frames and order == [number for _, number in self._shown]:
            return None
        return order if order[: len(self._decoded)] == self._decoded else None

    def _has_open_gop(self) -> bool:
        """Whether a frame is stored after a key frame and shown before it."""
        keys = set(self._key_packets)
        return any(
            key in keys and (then or 0) < (time or 0) for (time, key), (then, _) in itertools.pairwise(self._shown)
        )


def _decodes_alone(file: VideoFile, table: FrameTable, strict: bool, checks: list[int]) -> bool:
    """Whether a decoder that has only the table to go by gives the frames that the container's gave."""
    wanted = list(range(min(len(checks), _PROBED)))
    with contextlib.suppress(MismatchError, BadImageError):
        frames = dict(itertools.islice(frames_from(file, table, strict, [(0, wanted)], False), len(wanted)))
        return [checksum(frames[number]) for number in wanted] == checks[: len(wanted)]
    return False


def _sequence_headers(codec: str, packet: memoryview) -> Iterator[bytes]:
    """Those that H.264 or HEVC repeats within a packet. They differ where recordings were joined."""
    at = 0
    while codec in ("h264", "hevc") and at + 4 < len(packet):
        size, kind = int.from_bytes(packet[at : at + 4]), packet[at + 4]
        if kind & 31 == 7 if codec == "h264" else kind >> 1 == 33:
            yield bytes(packet[at + 4 : at + 4 + size])
        at += 4 + size


def _setting(decoder: Any, name: str) -> Any:
    try:
        return getattr(decoder, name)
    except ValueError:  # a tag that is no text
        return None


def _orientation(frame: Any) -> int:
    """The display matrix, to the nearest quarter turn."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return 1
    a, b, _, c, d = struct.unpack_from("=5i", bytes(matrix))
    if abs(a) >= abs(b):
        return {(False, False): 1, (True, False): 2, (True, True): 3, (False, True): 4}[a < 0, d < 0]
    return {(False, False): 5, (False, True): 6, (True, True): 7, (True, False): 8}[b < 0, c < 0]
