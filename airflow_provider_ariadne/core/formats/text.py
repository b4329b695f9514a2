"""Streams a text file, decompressing it by its extension as Spark does."""

import codecs
import io
import posixpath
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TextIO

import pyarrow as pa

from airflow_provider_ariadne.core.errors import BadFileError
from airflow_provider_ariadne.core.storage.base import DataFile
from airflow_provider_ariadne.core.storage.storage import Storage

MAX_RECORD_CHARS = 128 * 1024 * 1024
BLOCK_CHARS = 2 * 1024 * 1024
FIRST_CHARS = 32 * 1024
_REQUEST_BYTES = 4 * 1024 * 1024
# Arrow's gzip reader also takes the zlib streams that Hadoop calls deflate.
_STREAM_CODECS = {".gz": "gzip", ".gzip": "gzip", ".deflate": "gzip", ".bz2": "bz2", ".zst": "zstd", ".zstd": "zstd"}
_BLOCK_CODECS = {".snappy": "snappy", ".lz4": "lz4_raw"}
_SIGNATURES = {b"\x1f\x8b": ".gz", b"BZh": ".bz2", b"\x28\xb5\x2f\xfd": ".zst"}


def extension(url: str) -> str:
    """Return the extension without any compression suffix: `.csv` for `a.CSV.gz`."""
    stem, last = posixpath.splitext(url.lower())
    return posixpath.splitext(stem)[1] if last in _STREAM_CODECS | _BLOCK_CODECS else last


def splits_into_lines(encoding: str) -> bool:
    """Tell whether Spark can split this encoding into lines, which it does before decoding."""
    return "\r\n".encode(encoding) == b"\r\n"


@contextmanager
def open_text(storage: Storage, file: DataFile, options: Mapping[str, str] | None = None) -> Iterator[TextIO]:
    """Open a file as text with untranslated line ends. Undecodable bytes raise `BadFileError`."""
    encoding = (options or {}).get("encoding", "UTF-8")
    suffix = posixpath.splitext(file.url.lower())[1]
    codec = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
    with storage.open(file) as raw:
        stream = pa.input_stream(raw.get_stream(0, file.size), _STREAM_CODECS.get(suffix), _REQUEST_BYTES)
        if suffix in _BLOCK_CODECS:
            stream = io.BufferedReader(_HadoopBlocks(stream, _BLOCK_CODECS[suffix]))
        try:
            yield io.TextIOWrapper(stream, codec, newline="")
        except UnicodeError as error:
            for signature, needed in _SIGNATURES.items():
                if suffix != needed and raw.read_at(len(signature), 0) == signature:
                    raise BadFileError(f"it is compressed, and Spark needs its name to end in {needed}") from None
            # A key file has no read options.
            other = "" if options is None else ". Only if all the files share another, set the read option encoding"
            raise BadFileError(f"it isn't {encoding} text ({error}). Save it as {encoding}{other}") from None
        except (OSError, pa.ArrowInvalid) as error:
            if isinstance(error, FileNotFoundError) or suffix not in _STREAM_CODECS | _BLOCK_CODECS:
                raise
            raise BadFileError(f"it is cut short, damaged or not a {suffix} file ({error})") from None


def read_block(text: TextIO, chars: int) -> str:
    """Read about this many characters, up to the end of a line. Return "" at the end of the file."""
    block, end = text.read(chars), text.readline(MAX_RECORD_CHARS)
    if len(end) == MAX_RECORD_CHARS:
        raise BadFileError(f"a line is longer than the limit of {MAX_RECORD_CHARS:,} characters")
    return block + end


def count_lines(block: str) -> int:
    return block.count("\n") or block.count("\r")


def shown(value: object) -> str:
    """Return a value's repr, truncated for an error message."""
    text = repr(value)
    return text if len(text) <= 80 else text[:77] + "..."


class _HadoopBlocks(io.RawIOBase):
    """Decompresses Hadoop's Snappy and LZ4 framing: each block's two sizes, then its bytes."""

    def __init__(self, source: pa.NativeFile, codec: str) -> None:
        self._source, self._codec, self._block = source, codec, io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not (count := self._block.readinto(buffer)) and (prefix := self._source.read(4)):
            if size := int.from_bytes(prefix):
                packed_size = int.from_bytes(self._source.read(4))
                if max(size, packed_size) > MAX_RECORD_CHARS:
                    raise OSError("Spark reads only Hadoop's block format")
                self._block = io.BytesIO(pa.decompress(self._source.read(packed_size), size, self._codec, asbytes=True))
        return count
