"""Loads a .tflite model with `quantize`'s reader, and reports a rejected file as a GenerateError."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

from firmware_gen.errors import GenerateError
from firmware_gen.net.shapes import resolve_shapes
from quantize.errors import QuantizeError
from quantize.flatbuffer import MAX_MODEL_BYTES, check_file_size, read_model
from quantize.graph import Model

# An export loads one file several times. A model is immutable, and so are its arrays, which are views of the bytes.
_read_cached_model = lru_cache(maxsize=2)(read_model)


def read_model_file(path: Path) -> bytes:
    """The bytes of the file at `path`. A file larger than MAX_MODEL_BYTES is rejected before it is read."""
    try:
        with convert_quantize_errors():
            check_file_size(path.stat().st_size)
        with path.open("rb") as file:
            return file.read(MAX_MODEL_BYTES + 1)  # a pipe or a device reports no size
    except OSError as error:
        raise GenerateError(f"The model cannot be read: {error.strerror}.") from error


def load_model(tflite: bytes) -> Model:
    """The model in the file content `tflite`, with its open axes resolved."""
    return resolve_shapes(load_declared_model(tflite))


def load_declared_model(tflite: bytes) -> Model:
    """The model in the file content `tflite`, with the shapes and operators that the file declares."""
    with convert_quantize_errors():
        return _read_cached_model(bytes(tflite))


@contextmanager
def convert_quantize_errors() -> Iterator[None]:
    """Raise a QuantizeError from the block as a GenerateError."""
    try:
        yield
    except QuantizeError as error:
        raise GenerateError(str(error)) from error
