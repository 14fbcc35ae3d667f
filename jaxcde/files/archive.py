"""One versioned ZIP archive of NumPy arrays, with a JSON description."""

import json
import os
import shutil
import uuid
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from jaxcde.ask.points import check_model
from jaxcde.engine.arrays import to_device, traced
from jaxcde.files.description import Reader, Writer
from jaxcde.model import Model

FORMAT = "jaxcde model"
VERSION = 1


def save(path: str | os.PathLike, model: Model) -> None:
    """Write a model to one file, with its column names and levels.

    **The file holds the training rows**, those of weight zero too, so guard it as you do the data.
    It holds no code and no pickle. A write that fails leaves an earlier file as it was.
    """
    if traced(check_model(model)):
        raise ValueError("model is traced. Save it outside jit, vmap and grad.")
    writer, target = Writer(), Path(path).resolve()
    header = {"format": FORMAT, "version": VERSION, "model": writer.describe(model)}
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with open(draft, "xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            np.savez(file, header=np.array(json.dumps(header).encode()), **writer.arrays)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        draft.unlink(missing_ok=True)


def load(
    path: str | os.PathLike,
    *,
    kernel: Any = None,
    y_kernel: Any = None,
    margin_kernel: Any = None,
    link: Any = None,
    psi: Any = None,
) -> Any:
    """The model that `save` wrote, in the current precision.

    Pass again any kernel or `link` of your own, or a list of them for a stack. They are checked
    against values in the file. `psi` may be left out, since the file holds ψ(y).
    """
    damaged = f"{path} is not a jaxcde model, or it is damaged or cut short"
    with open(path, "rb") as file:
        try:
            with np.lib.npyio.NpzFile(file) as archive:
                header = json.loads(archive["header"].item())
                ours, version = header["format"] == FORMAT, int(header["version"])
                arrays = dict(archive) if ours and version <= VERSION else {}
        except _UNREADABLE as error:
            raise ValueError(f"{damaged}.") from error
    if not ours:
        raise ValueError(f"{damaged}.")
    if version > VERSION:
        raise ValueError(
            f"{path} has format version {version}, and this jaxcde reads up to {VERSION}. "
            "Upgrade jaxcde."
        )
    given = (kernel, y_kernel, margin_kernel, link)
    own = [each for one in given for each in (one if isinstance(one, list) else [one]) if each]
    try:
        return to_device(check_model(Reader(arrays, own).build(header["model"])))
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"{damaged}: {error!r}.") from error


_UNREADABLE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError),
    *(KeyError, TypeError, ValueError, AttributeError),
)
