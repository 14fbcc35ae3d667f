"""One versioned ZIP archive of NumPy arrays, with a JSON description."""

import json
import math
import os
import shutil
import uuid
import zipfile
import zlib
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from jaxcde.engine.arrays import traced
from jaxcde.engine.modes import usual_modes
from jaxcde.files.call import describe, rebuild
from jaxcde.files.encoding import Decoder, NeedsCode, array_names, encode
from jaxcde.files.migration import from_version_1
from jaxcde.model import Model, check_model

FORMAT = "jaxcde model"
VERSION = 2
MOST_INFLATION = 20  # We write without compression, but another tool may have packed the file.


@usual_modes()
def save(path: str | os.PathLike, model: Model) -> None:
    """Write a model to one file, with its column names and levels.

    **The file holds the training rows**, those of weight zero too, so guard it as you do the data.
    It holds no code and no pickle. A write that fails leaves an earlier file as it was.
    """
    if traced(check_model(model)):
        raise ValueError("model is traced. Save it outside jit, vmap and grad.")
    arrays: dict[str, Any] = {}
    target = Path(path).resolve()
    header = {"format": FORMAT, "version": VERSION, "model": encode(describe(model), arrays)}
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with open(draft, "xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            np.savez(file, header=np.array(json.dumps(header).encode()), **arrays)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        draft.unlink(missing_ok=True)


@usual_modes()
def load(path: str | os.PathLike, *, estimator: Any = None, psi: Any = None, **own: Any) -> Any:
    """The model that `save` wrote, in the current precision.

    Pass again any `kernel`, `y_kernel`, `margin_kernel` or `link` of your own, or the class of your
    own `estimator`, or a list of them for a stack. Functions are checked against values in the
    file. `psi` may be left out, since the file holds ψ(y).
    """
    with open(path, "rb") as file:
        try:
            version, description, arrays = _read(file)
            if version <= VERSION:
                functions = [each for one in own.values() for each in _listed(one)]
                model = Decoder(arrays, functions)(description)
                return rebuild(from_version_1(model) if version == 1 else model, _listed(estimator))
        except NeedsCode:
            raise
        except _UNREADABLE as error:
            raise ValueError(
                f"{path} is not a jaxcde model, or it is damaged or cut short: {error!r}"
            ) from error
    raise ValueError(
        f"{path} has format version {version}, and this jaxcde reads up to {VERSION}. "
        "Upgrade jaxcde."
    )


def _listed(given: Any) -> list[Any]:
    return [] if given is None else given if isinstance(given, list) else [given]


def _read(file: BinaryIO) -> tuple[int, Any, dict[str, np.ndarray]]:
    """No size that the file declares is believed until its own length bears it out."""
    with zipfile.ZipFile(file) as archive:
        if (
            sum(member.file_size for member in archive.infolist())
            > MOST_INFLATION * file.seek(0, 2) + 2**24
        ):
            raise ValueError("It would unpack to far more than its size.")
        header = json.loads(_array(archive, "header").item())
        if header["format"] != FORMAT or (version := int(header["version"])) < 1:
            raise ValueError("It has another format.")
        if version > VERSION:
            return version, None, {}
        names = array_names(header["model"])
        if {f"{name}.npy" for name in {*names, "header"}} != set(archive.namelist()):
            raise ValueError("Its members are not those that it describes.")
        return version, header["model"], {name: _array(archive, name) for name in names}


def _array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    with archive.open(member := archive.getinfo(f"{name}.npy")) as stream:
        np.lib.format.read_magic(stream)
        shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
        if (
            math.prod(shape) * dtype.itemsize != member.file_size - stream.tell()
            or max(shape, default=0) > 2**31
        ):
            raise ValueError(f"{name} is not as long as it says.")
        stream.seek(0)
        return np.lib.format.read_array(stream, allow_pickle=False)


_UNREADABLE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError),
    *(LookupError, ArithmeticError, TypeError, ValueError, AttributeError),
)
