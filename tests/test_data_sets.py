"""Each command of docs/data-sets.md, on an invented copy of its data set."""

import json
import re
import shlex
from collections import Counter
from itertools import count
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
import pydicom
import pytest
import SimpleITK as sitk
from pictures import cloud, save
from pydicom import uid

from medkin.cli.main import split_settings
from medkin.commands.settings import gather_options, make_settings
from medkin.data.catalogue import read_catalogue
from medkin.data.phantoms import write_phantoms

PAGE = (Path(__file__).parents[1] / "docs/data-sets.md").read_text(encoding="utf-8")
COMMANDS = dict(re.findall(r"^\| (.*?) \| `medkin (.*?)` \|", PAGE, re.M))
COPIES, SEEDS = {}, count()
MASK = np.tri(24, dtype=np.uint8)


def copy_of(name):
    """Each copy writes its files here, and returns its items by label, and its patients if any are known."""
    return lambda write: COPIES.setdefault(name, write)


def fresh(slices=None):
    return np.stack([fresh() for _ in range(slices)]) if slices else np.array(cloud(next(SEEDS), 24))


def picture(path, values=None):
    save(fresh() if values is None else values, Path(path))


def volume(path, values):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    nibabel.Nifti1Image(values.T, np.diag([-1, -1, 5, 1.0])).to_filename(path)


def lungs():
    return fresh(2).astype(np.int16) * 5 - 1000


def dicom(path, values, kind=uid.SecondaryCaptureImageStorage, **tags):
    dataset = pydicom.Dataset()
    dataset.update({"SOPClassUID": kind, **tags})
    dataset.set_pixel_data(values, "MONOCHROME2", 8 * values.itemsize)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)


def table(path, header, rows):
    pd.DataFrame(rows).to_csv(
        path, header=header and header.split(","), index=False, sep="\t" if "tsv" in path else ","
    )


@copy_of("BraTS")
def brats():
    write_phantoms(Path("phantoms"))
    segmentations = [nibabel.load(path).get_fdata() for path in Path().rglob("*_seg.nii*")]
    return {"tumour": sum(int(one.any((0, 1)).sum()) for one in segmentations), "no tumour": ...}, len(segmentations)


@copy_of("MedMNIST")
def medmnist():
    arrays = {f"{split}_images": fresh(4) for split in ("train", "val", "test")}
    np.savez(
        "pneumoniamnist.npz", **arrays, **{name.replace("images", "labels"): [[0], [1], [1], [1]] for name in arrays}
    )
    return {"0": 3, "1": 9}, 0


FINDINGS = [("1.0", ""), ("", ""), ("-1.0", "1.0"), ("0.0", "1.0")]
FOUND = {"Edema": 4, "(none)": 4, "Cardiomegaly|?Edema": 4, "Cardiomegaly": 4}


@copy_of("CheXpert")
def chexpert():
    for first, split in enumerate(("train", "valid")):
        rows = []
        for n in range(8):
            picture(path := f"{split}/patient{first}{n // 2:04}/study{n % 2 + 1}/view1_frontal.jpg")
            rows.append([f"CheXpert-v1.0/{path}", "Male", 60 + n, *FINDINGS[n % 4]])
        table(f"{split}.csv", "Path,Sex,Age,Edema,Cardiomegaly", rows)
    return FOUND, 8


@copy_of("MIMIC-CXR-JPG")
def mimic():
    ids = [(f"{n:08x}-aa01bc", 50000100 + n, 10000032 + n // 2) for n in range(16)]
    for name, study, subject in ids:
        picture(f"files/p10/p{subject}/s{study}/{name}.jpg")
    splits = [(*row, ("train", "train", "validate", "test")[n // 4]) for n, row in enumerate(ids)]
    table("mimic-cxr-2.0.0-split.csv.gz", "dicom_id,study_id,subject_id,split", splits)
    labels = [(subject, study, *FINDINGS[study % 4]) for _, study, subject in ids]
    table("mimic-cxr-2.0.0-chexpert.csv.gz", "subject_id,study_id,Edema,Cardiomegaly", labels)
    return FOUND, 8


@copy_of("ChestX-ray14")
def chestxray14():
    rows = [
        (f"{n // 2 + 1:08}_{n % 2:03}.png", ("No Finding", "Mass|Edema", "Mass")[n % 3], n % 2, n // 2 + 1)
        for n in range(12)
    ]
    for n, row in enumerate(rows):
        picture(f"images_00{n // 6 + 1}/images/{row[0]}")
    table("Data_Entry_2017.csv", "Image Index,Finding Labels,Follow-up #,Patient ID", rows)
    return {"(none)": 4, "Edema|Mass": 4, "Mass": 4}, 6


@copy_of("RSNA Pneumonia")
def rsna():
    rows = []
    for n in range(6):
        dicom(f"stage_2_train_images/{(name := f'000{n}cfab-14fd')}.dcm", fresh(), PatientID=name, Modality="CR")
        rows += [(name, 2.0, 1), (name, 14.0, 1)] if n % 2 else [(name, None, 0)]
    table("stage_2_train_labels.csv", "patientId,x,Target", rows)
    return {"0": 3, "1": 3}, 6


@copy_of("COVID-19 Radiography")
def covid():
    for label in ("COVID", "Normal"):
        for n in range(3):
            picture(f"{label}/images/{label}-{n + 1}.png")
            picture(f"{label}/masks/{label}-{n + 1}.png", MASK * 255)
    return {"COVID": 3, "Normal": 3}, 0


@copy_of("Kermany OCT")
def kermany():
    for n in range(12):
        label = ("CNV", "NORMAL")[n // 2 % 2]
        picture(f"OCT2017/{'train' if n < 8 else 'test'}/{label}/{label}-{81630 + n // 2}-{n % 2 + 1}.jpeg")
    return {"CNV": 6, "NORMAL": 6}, 6


@copy_of("HAM10000")
def ham():
    rows = [(f"HAM_{n // 2:07}", f"ISIC_{24306 + n:07}", ("bkl", "mel")[n // 6], "histo") for n in range(12)]
    for n, row in enumerate(rows):
        picture(f"HAM10000_images_part_{n % 2 + 1}/{row[1]}.jpg")
    table("HAM10000_metadata.csv", "lesion_id,image_id,dx,dx_type", rows)
    return {"bkl": 6, "mel": 6}, 6


@copy_of("ISIC 2017")
def isic_2017():
    for n in range(6):
        picture(f"ISIC-2017_Training_Data/ISIC_{n:07}.jpg")
        picture(f"ISIC-2017_Training_Data/ISIC_{n:07}_superpixels.png")
    rows = [(f"ISIC_{n:07}", float(n < 2), float(n > 4)) for n in range(6)]
    table("ISIC-2017_Training_Part3_GroundTruth.csv", "image_id,melanoma,seborrheic_keratosis", rows)
    return {"0": 4, "1": 2}, 0


@copy_of("ISIC 2019")
def isic_2019():
    names, classes = [f"ISIC_{n:07}" for n in range(16)], "MEL,NV,BCC,AK,BKL,DF,VASC,SCC"
    for name in names:
        picture(f"ISIC_2019_Training_Input/{name}.jpg")
    table(
        "ISIC_2019_Training_GroundTruth.csv",
        f"image,{classes},UNK",
        [(name, *np.eye(9)[n // 2]) for n, name in enumerate(names)],
    )
    table(
        "ISIC_2019_Training_Metadata.csv",
        "image,age_approx,lesion_id",
        [(name, 55, f"BCN_{n // 2:07}") for n, name in enumerate(names)],
    )
    return dict.fromkeys(classes.split(","), 2), 8


@copy_of("MURA")
def mura():
    for first, split in enumerate(("train", "valid")):
        studies = [
            f"{split}/XR_{('ELBOW', 'HAND')[n // 2]}/patient{first}000{n}/study1_{('negative', 'positive')[n % 2]}/"
            for n in range(4)
        ]
        for study in studies:
            picture(f"{study}image1.png")
            picture(f"{study}image2.png")
        table(f"{split}_labeled_studies.csv", False, [(f"MURA-v1.1/{study}", n % 2) for n, study in enumerate(studies)])
    return {"0": 8, "1": 8}, 8


@copy_of("CBIS-DDSM")
def cbis():
    rows = []
    for n in range(8):
        name, paths = f"Mass-Training_P_0000{n // 2}_{('LEFT', 'RIGHT')[n % 2]}_CC", []
        for top, series, values in (
            (name, "full mammogram images", fresh()),
            (f"{name}_1", "ROI mask images", MASK * 255),
        ):
            ids = {"StudyInstanceUID": uid.generate_uid(), "SeriesInstanceUID": uid.generate_uid()}
            dicom(
                f"CBIS-DDSM/{top}/07-20-2016-DDSM-7499{n}/1.000000-{series}-2451{n}/1-1.dcm",
                values,
                PatientID=top,
                **ids,
            )
            paths.append("/".join([top, *ids.values(), "000000.dcm"]))
        rows.append([f"P_0000{n // 2}", ("BENIGN", "MALIGNANT")[n % 2], *paths])
    table("mass_case_description_train_set.csv", "patient_id,pathology,image file path,ROI mask file path", rows)
    return {"BENIGN": 4, "MALIGNANT": 4}, 4


@copy_of("BUSI")
def busi():
    for n, label in enumerate(["benign", "malignant"] * 3):
        picture(f"{label}/{label} ({n}).png")
        for ending in ("_mask", "_mask_1")[: 1 + (n == 0)]:
            picture(f"{label}/{label} ({n}){ending}.png", MASK * 255)
    return {"benign": 3, "malignant": 3}, 0


@copy_of("LIDC-IDRI, or another TCIA collection")
def tcia():
    patients = [f"LIDC-IDRI-000{n}" for n in range(4)]
    for patient in patients:
        study = f"LIDC-IDRI/{patient}/01-01-2000-NA-NA-30178"
        tags = {
            "PatientID": patient,
            "Modality": "CT",
            "SeriesInstanceUID": uid.generate_uid(),
            "ImageOrientationPatient": [1, 0, 0, 0, 1, 0],
        }
        for k, values in enumerate(lungs()):
            dicom(
                f"{study}/3000566.000000-NA-03192/1-00{k}.dcm",
                values,
                uid.CTImageStorage,
                ImagePositionPatient=[0, 0, 2 * k],
                **tags,
            )
        dicom(
            f"{study}/1.000000-Scout-1/1-1.dcm",
            lungs()[0],
            uid.CTImageStorage,
            ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"],
        )
        dicom(
            f"{study}/5.000000-Segmentation-7/1-1.dcm", MASK, uid.SegmentationStorage, Modality="SEG", PatientID=patient
        )
    table("labels.csv", "patient,label", zip(patients, "aabb", strict=True))
    return {"a": 4, "b": 4}, 4


@copy_of("LUNA16")
def luna():
    names = [f"1.3.6.1.4.1.14519.5.2.1.6279.6001.10022528722236566367866683686{n}" for n in range(4)]
    for n, name in enumerate(names):
        for folder, values in (f"subset{n % 2}", lungs()), ("seg-lungs-LUNA16", np.stack([MASK * 3] * 2)):
            Path(folder).mkdir(exist_ok=True)
            sitk.WriteImage(sitk.GetImageFromArray(values), f"{folder}/{name}.mhd")
    table("labels.csv", "seriesuid,label", zip(names, "aabb", strict=True))
    return {"a": 4, "b": 4}, 0


@copy_of("ACDC")
def acdc():
    patients = [f"patient00{n}" for n in range(1, 5)]
    for patient in patients:
        volume(f"training/{patient}/{patient}_4d.nii.gz", np.stack([fresh(2)] * 12))
        for frame in ("01", "12"):
            volume(f"training/{patient}/{patient}_frame{frame}.nii.gz", fresh(2))
            volume(f"training/{patient}/{patient}_frame{frame}_gt.nii.gz", np.stack([MASK] * 2))
    table("labels.csv", "patient,label", zip(patients, ["DCM", "NOR"] * 2, strict=True))
    return {"DCM": 8, "NOR": 8}, 4


@copy_of("nnU-Net, Medical Segmentation Decathlon")
def nnunet():
    for n in range(4):
        volume(f"imagesTr/liver_{n}_0000.nii.gz", fresh(2))
        volume(f"imagesTr/liver_{n}_0001.nii.gz", fresh(2))
        volume(f"labelsTr/liver_{n}.nii.gz", np.stack([MASK] * 2))
    Path("dataset.json").write_text(json.dumps({"channel_names": {"0": "T1", "1": "T2"}}))
    table("labels.csv", "case,label", [(f"liver_{n}", "aabb"[n]) for n in range(4)])
    return {"a": 4, "b": 4}, 0


@copy_of("BIDS")
def bids():
    for n in range(4):
        for name in ("ses-1/anat/sub-0{}_ses-1_T1w", "ses-2/anat/sub-0{}_ses-2_T1w", "ses-1/anat/sub-0{}_ses-1_T2w"):
            volume(f"sub-0{n}/{name.format(n)}.nii.gz", fresh(2))
        volume(f"derivatives/fmriprep/sub-0{n}/anat/sub-0{n}_desc-preproc_T1w.nii.gz", fresh(2))
    Path("dataset_description.json").write_text('{"Name": "demo", "BIDSVersion": "1.9.0"}')
    table(
        "participants.tsv",
        "participant_id,age,group",
        [(f"sub-0{n}", 30 + n, ("control", "ill")[n % 2]) for n in range(4)],
    )
    return {"control": 8, "ill": 8}, 4


@pytest.mark.parametrize("name", sorted({*COMMANDS, *COPIES}))
def test_the_manuals_command_reads_it(name, cli):
    labels, patients = COPIES[name]()
    words = [*shlex.split(COMMANDS[name]), "--data.size", "16"]
    outcome = cli(*words)
    assert outcome.code == 0, outcome
    items = read_catalogue(make_settings(gather_options(None, split_settings(words[1:])[1])).options).items
    found = Counter(items["label"])
    assert found == {label: found[label] if number is ... else number for label, number in labels.items()}
    assert items["patient"][items["known_patient"]].nunique() == patients
