import shutil
import threading
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import httpx
import nibabel
import numpy as np
import pandas as pd
import pydicom
import pytest
import yaml
from pictures import cloud, save, stripes
from playwright.sync_api import sync_playwright
from pydicom import uid

from medkin.commands.export import export
from medkin.web.archive import LiveArchive
from medkin.web.server import Server, listen

CONFIG = "rdbsm_colour_texture.yaml"
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


def exported(root, config=CONFIG, **options):
    own = {"data.root": root / "scans", "data.size": 32} | {f"data.{name}": value for name, value in options.items()}
    export(root / "index", config=config, options=own)
    return root


@pytest.fixture(scope="session")
def hostile():
    return '=cmd|"<img src=x onerror=alert(1)>"'


@pytest.fixture(scope="session")
def pictures(tmp_path_factory, hostile):
    """`scans` has 66 stripes of 48 × 40 pixels, two to a patient, and `index` has them with a table's columns."""
    root, rows = tmp_path_factory.mktemp("pictures"), []
    for kind, label in enumerate(("across", "down", "slant")):
        for n in range(22):
            save(stripes(kind, n), root / "scans" / (name := f"{label}{n:02}.png"))
            rows.append((name, label, f"p{kind}{n // 2:02}", "FM"[n // 2 % 2], 30 + n // 2 + 11 * kind, hostile))
    pd.DataFrame(rows, columns=["file", "label", "patient", "sex", "age", "remark"]).to_csv(root / "t.csv", index=False)
    return exported(root, table=root / "t.csv")


@pytest.fixture(scope="session")
def hounsfield():
    """int16 (5, 40, 48): air round a body, whose top left corner has 100 times the slice's number."""

    def make(seed):
        values = np.full((5, 40, 48), -1000, np.int16)
        values[:, 6:-6, 6:-6] = np.random.default_rng(seed).normal(30, 20 + 10 * seed, (5, 28, 36))
        values[:, 6:12, 6:12] = 100 * np.arange(5)[:, None, None]
        return values

    return make


@pytest.fixture(scope="session")
def write_ct(hounsfield):
    def write(folder, seed):
        folder.mkdir(parents=True, exist_ok=True)
        for n, values in enumerate(hounsfield(seed)):
            dataset = pydicom.Dataset()
            dataset.SOPClassUID, dataset.SeriesInstanceUID = uid.CTImageStorage, f"1.2.{seed}"
            dataset.set_pixel_data((values + 1024).astype(np.uint16), "MONOCHROME2", 12)
            dataset.update({"Modality": "CT", "PatientID": f"ct{seed}", "RescaleIntercept": -1024, "RescaleSlope": 1})
            dataset.update({"ImageOrientationPatient": [1, 0, 0, 0, 1, 0], "ImagePositionPatient": [0, 0, 5 * n]})
            dataset.PixelSpacing = [1, 1]
            dataset.save_as(folder / f"{seed}-{n}.dcm", enforce_file_format=True)
        return sorted(folder.glob(f"{seed}-*"))

    return write


@pytest.fixture(scope="session")
def volumes(tmp_path_factory, write_ct, hounsfield):
    """Two CT series that share the folder `scans/study`, and a NIfTI volume."""
    root = tmp_path_factory.mktemp("volumes")
    for seed in (1, 2):
        write_ct(root / "scans/study", seed)
    nibabel.Nifti1Image(hounsfield(3).T, np.diag([-1, -1, 5, 1])).to_filename(root / "scans/third.nii.gz")
    return exported(root)


@pytest.fixture(scope="session")
def lesions(tmp_path_factory):
    """Pictures of 64 pixels that are told apart only by their boxes: even ones top left, odd ones bottom right."""
    root = tmp_path_factory.mktemp("lesions")
    rows = [
        (save(cloud(n), root / "scans" / f"{n}.png").name, *[4 + n // 2 + 32 * (n % 2)] * 2, 16, 16) for n in range(8)
    ]
    pd.DataFrame(rows, columns=["file", "x", "y", "width", "height"]).to_csv(root / "t.csv", index=False)
    model = {
        "class_path": "medkin.training.Classifier",
        "init_args": {"descriptors": ["Place"], "fusion": "Concatenate"},
    }
    (root / "place.yaml").write_text(yaml.safe_dump({"model": model}))
    return exported(root, root / "place.yaml", table=root / "t.csv", box="[x, y, width, height]")


@pytest.fixture
def own(tmp_path):
    """A small archive that a test may change."""
    for n in range(6):
        save(cloud(n), tmp_path / "scans" / f"{n}.png")
    return exported(tmp_path, cache_dir=tmp_path / "cache")


class Site(NamedTuple):
    """`client` holds the link, and its addresses are relative to the page."""

    link: str
    client: httpx.Client

    @property
    def origin(self):
        return self.link.partition("/?")[0]

    def search(self, **asked):
        return self.client.post("api/search", json=asked).raise_for_status().json()

    def upload(self, files, route="queries", **params):
        """`files` are paths, or names with their content."""
        named = files.items() if isinstance(files, dict) else [(path.name, path.read_bytes()) for path in files]
        return self.client.post(f"api/upload/{route}", files=[("file", one) for one in named], params=params)


@contextmanager
def running(index):
    server = Server(LiveArchive(index), listen("127.0.0.1", 0))
    thread = threading.Thread(target=server.run)
    thread.start()
    try:
        with httpx.Client(trust_env=False, verify=False, timeout=120) as client:
            client.base_url = client.get(server.link, follow_redirects=True).url
            yield Site(server.link, client)
    finally:
        server.stop()
        thread.join()


@pytest.fixture(scope="module")
def serve():
    """Gives the site of an archive, which runs in this process until the module ends."""
    sites = {}
    with ExitStack() as stack:

        def start(root):
            if root not in sites:
                sites[root] = stack.enter_context(running(root / "index"))
            return sites[root]

        yield start


@pytest.fixture
def site(serve, pictures):
    return serve(pictures)


@pytest.fixture(scope="module")
def browser():
    """Playwright holds the thread's event loop, which other modules need."""
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        yield (launched := playwright.chromium.launch(executable_path=chromium, args=QUIET))
        launched.close()
