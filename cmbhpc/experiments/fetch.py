"""Download Planck's files, and check them."""

import hashlib
import io
import tempfile
import zipfile
from pathlib import Path, PurePosixPath

import pooch

from cmbhpc.errors import CmbhpcError
from cmbhpc.runtime.progress import say
from cmbhpc.store.files import atomically, file_checksum

ADDRESSES = {
    "planck2018": "https://irsa.ipac.caltech.edu/data/Planck/release_3/ancillary-data/cosmoparams",
    "plik-lite": "https://github.com/CobayaSampler/planck_native_data/releases/download/v1",
}
PLIK_ARCHIVE = "plik_lite_2018_AL.zip"
CHECKSUMS = {
    "planck2018": {
        "COM_PowerSpect_CMB-EE-binned_R3.02.txt": (
            "bd30fc1121c0d1c2e1a6ac997b30ac14ea1fdd42bc91ecc40d594c00463ffdb2"
        ),
        "COM_PowerSpect_CMB-EE-full_R3.01.txt": (
            "c865c56fe215e17e45eeed1069ddcd7d13365735f439fd63cc9c9325db97d67f"
        ),
        "COM_PowerSpect_CMB-TE-binned_R3.02.txt": (
            "191a588f9000885e931739ddb4f88717c29f79a45abd337837dac8032aed0137"
        ),
        "COM_PowerSpect_CMB-TE-full_R3.01.txt": (
            "8b2c97d8865ebfdfb2b23c3e6883a39820734b804ba6e353533657b3a2f71425"
        ),
        "COM_PowerSpect_CMB-TT-binned_R3.01.txt": (
            "ed2b8b51b033e668e661f6cf4eb7705f15bcaf358189dfc4a4481cc7020130cd"
        ),
        "COM_PowerSpect_CMB-TT-full_R3.01.txt": (
            "ccf3113604020536f6f13ccf51680a7316ad0f32da558eee7f625e613bdd5522"
        ),
        "COM_PowerSpect_CMB-base-plikHM-TTTEEE-lowl-lowE-lensing-minimum-theory_R3.01.txt": (
            "50eecd4422e22026070bdacf9fa8a7e7ef3badf4fa50fffea040df669715cf51"
        ),
        "COM_PowerSpect_CMB-base-plikHM-TTTEEE-lowl-lowE-lensing-minimum_R3.01.txt": (
            "06b64f4c97484008052bbbdd52f18f205fbcf7defb5ab33d5af30ab72f782c55"
        ),
    },
    "plik-lite": {
        "blmax.dat": ("c28ade0fa5270c7e87ba07bdcb68aef8783b132b352bfaa36c04d17694ab4014"),
        "blmin.dat": ("325b351cbf8f694556bb13e98f285344e8d66811bb8eef18bcdcf1626518719d"),
        "bweight.dat": ("8afcbd8bad769e2de96bacd80177e6543f96b2b406e6c2da1fd0d26718c9e415"),
        "c_matrix_plik_v22.dat": (
            "ad90378c50bd67841764179c90ae6711fa4317c649966ab2b0712143b31e0a32"
        ),
        "cl_cmb_plik_v22.dat": ("dac0d9d493213e77c940a10a968cf0da3c5730bae60e1356c4cd8bcff96377ff"),
    },
}


class FetchError(CmbhpcError):
    """A download failed, or is not the file that Planck published."""


def fetch(product: str, folder: Path, *, address: str | None = None) -> None:
    """Put the files of `planck2018` or `plik-lite` into `folder`; those already there stay."""
    wanted = {}
    for name, checksum in CHECKSUMS[product].items():
        if not (folder / name).exists():
            wanted[name] = checksum
        elif file_checksum(folder / name) != checksum:
            raise FetchError(
                f"{folder / name} is not Planck's file: move it away, then fetch again"
            )
    base = (address or ADDRESSES[product]).rstrip("/")
    archive = _unzip(f"{base}/{PLIK_ARCHIVE}") if wanted and product == "plik-lite" else None
    for name, checksum in wanted.items():
        content = _download(f"{base}/{name}") if archive is None else archive.get(name, b"")
        if hashlib.sha256(content).hexdigest() != checksum:
            raise FetchError(f"{name} from {base} has the wrong checksum, and was not kept")
        with atomically(folder / name) as partial:
            partial.write_bytes(content)


def _download(url: str) -> bytes:
    say(f"downloading {url}")
    with tempfile.TemporaryDirectory() as scratch:
        target = Path(scratch, "download")
        try:
            pooch.HTTPDownloader(timeout=60)(url, str(target), None)
        except OSError as error:
            raise FetchError(f"could not download {url}: {error}") from None
        return target.read_bytes()


def _unzip(url: str) -> dict[str, bytes]:
    """plik-lite's files by name, wherever in the archive they lie."""
    try:
        with zipfile.ZipFile(io.BytesIO(_download(url))) as archive:
            members = {PurePosixPath(member).name: member for member in archive.namelist()}
            names = members.keys() & CHECKSUMS["plik-lite"].keys()
            return {name: archive.read(members[name]) for name in names}
    except zipfile.BadZipFile as error:
        raise FetchError(f"{url} is not an intact zip archive: {error}") from None
