"""The CURVE key that a controller and its chip server share."""

import os
import tempfile
from pathlib import Path

import platformdirs
import zmq
from filelock import FileLock

from hil.errors import InputError


def key_file() -> Path:
    """Where the key is kept. It is made on first use, readable only by its owner."""
    named = os.environ.get("HIL_KEY_FILE")
    path = Path(named) if named else platformdirs.user_config_path("hil") / "link.key"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{path}.lock"):
            if not path.exists():
                # A temporary file is private from its creation, and appears whole or not at all.
                with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as draft:
                    draft.write(zmq.curve_keypair()[1] + b"\n")
                Path(draft.name).replace(path)
    return path


def keypair() -> tuple[bytes, bytes]:
    """The public and the secret key."""
    try:
        secret = key_file().read_bytes().strip()
        return zmq.curve_public(secret), secret
    except OSError as error:
        raise InputError(f"cannot use the link's key: {error}") from None
    except (ValueError, zmq.ZMQError):
        raise InputError(f"{key_file()} holds no key: copy it again, or delete it") from None
