"""Tables as data sets ship them: rows for folders, studies and old paths, no header, and patients under any name."""

import gzip
import random
import shlex
from pathlib import Path

import pandas as pd
import pytest
import yaml

from medkin.data.layouts.layout import LAYOUTS, Layout
from medkin.data.options import DataOptions
from medkin.data.tables import table as table_module
from medkin.data.tables.annotations import Annotations
from medkin.errors import UserError
from medkin.io.source import Source


def picture(name, kind="picture", **known):
    return Source(name, kind, Path("/data/set", name), (), **known)


def in_folders(names):
    return [picture(name, label=name.partition("/")[0]) for name in names]


def csv(*rows):
    return "".join(",".join(map(str, row)) + "\n" for row in rows)


class Read:
    def __init__(self, annotations):
        ids = [source.id for source in annotations.sources]
        labelling = annotations.label(pd.DataFrame({"id": ids, "source": range(len(ids)), "source_label": None}))
        self.labels, self.patients, self.splits = (
            [None if pd.isna(cell) else cell for cell in labelling.items[name]]
            for name in ("label", "patient", "split")
        )
        self.task, self.notes, self.mistyped = labelling.task, "\n".join(labelling.notes), annotations.mistyped


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(sources, *texts, suffix=".csv", strict=True, on_doubt=None, **options):
        sources = [picture(source) if isinstance(source, str) else source for source in sources]
        tables = [f"t{i}{suffix}" for i in range(len(texts))]
        for name, text in zip(tables, texts, strict=True):
            Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return Read(Annotations(DataOptions(table=tables, **options), sources, strict, on_doubt))

    return run


TREE = ["train/p1/s1/a.png", "train/p1/s1/b.png", "train/p1/s2/a.png", "train/p10/s3/a.png"]


@pytest.mark.parametrize("cell", ["train/p1/s1", "p1/s1/", "S1", "Set-v1/train/p1/s1/", "D:\\set\\train\\p1\\s1\\"])
def test_a_folder_describes_all_that_is_under_it(read, cell):
    assert read(TREE, f"where,label\n{cell},x\np10,y\n").labels == ["x", "x", None, "y"]


def test_a_folder_describes_its_series_and_the_pictures_beside_them(read):
    sources = [picture("a/1.2", "series"), picture("a/1.3", "series"), picture("b", "series"), picture("b/x.dcm")]
    assert read([*sources, picture("c", "series")], "scan,label\na,1\nb,2\nc,3\n").labels == list("11223")


def test_a_folder_in_two_places_is_ambiguous_unless_one_holds_the_other(read):
    with pytest.raises(UserError, match=r"'p1' is ambiguous.*a/p1/1.png and b/p1/1.png. Give each folder's path"):
        read(["a/p1/1.png", "a/p1/2.png", "b/p1/1.png"], "case,label\np1,x\n")
    assert read(["a/p1/p1/1.png", "a/p1/2.png"], "case,label\np1,x\n").labels == ["x", "x"]


@pytest.mark.parametrize(
    "cell", ["train/p1/s1/gone.png", "train/p10/s3/gone.png", "test/p10/s3", "train/p9/s3", "train/p10/s4/"]
)
def test_a_mistyped_row_finds_no_neighbour(read, cell):
    result = read(TREE, f"path,label\n{TREE[2]},x\n{cell},y\n")
    assert (result.labels, result.mistyped) == ([None, None, "x", None], [f"t0.csv, row 3: {cell}"])


def test_a_slice_of_a_missing_volume_is_not_the_folder_of_its_number(read):
    sources = [picture("0/a.nii", "volume"), picture("1/b.nii", "volume")]
    assert read(sources, "id,label\n0/a.nii,x\n0/gone/1,y\ngone.nii/1,y\n").labels == ["x", None]


def test_a_column_of_classes_is_no_key(read):
    names = [f"{'ab'[n % 2]}/{n}.png" for n in range(1, 9)]
    rows = [(n, "ab"[n % 2 if n > 1 else 0], f"c{n}") for n in range(1, 9)]
    assert read(names, csv(("id", "class_name", "label"), *rows)).labels == [row[2] for row in rows]
    with pytest.raises(UserError, match="No row of"):
        read(names, "file,kind,label\nb/x.png,b,1\na/y.png,a,2\n")


def test_an_old_path_is_found_by_its_innermost_uid(read):
    study, series = "1.2.840.1000.1", [f"1.2.840.2000.{n}" for n in range(3)]
    sources = [picture("new/1-1.dcm", aliases=(study, series[0])), picture(f"jpeg/{series[1]}/1-7.jpg")]
    result = read(sources, csv(("path", "label"), *((f"x/{study}/{uid}/000000.dcm", uid[-1]) for uid in series)))
    assert result.labels == ["0", "1"] and "2 of them only by a UID or folder" in result.notes


def test_an_old_path_is_found_by_a_folder_of_one_image(read):
    table = "path,label\nP1_L/old/0.dcm,x\nP1_R/old/0.dcm,y\nP2_L/old/0.dcm,z\ncovid/old/0.dcm,z\n"
    names = ["P1_L/new/1.png", "P1_R/new/1.png", "P2_L/new/1.png", "P2_L/new/2.png", "covid/1.png"]
    assert read(names, table).labels == ["x", "y", None, None, None]
    assert read(["p1/s1/1.png", "p2/s1/1.png"], "path,label\np1/s1/0.dcm,x\np2/s2/0.dcm,y\n").labels == ["x", None]


@pytest.mark.parametrize("seed", range(20))
def test_no_study_gets_anothers_label(read, seed):
    """Whichever studies are on disk, have a row or have a label, and however the patients come to be known."""
    rng = random.Random(seed)
    studies = [(10000030 + n // 3, 50000000 + n) for n in range(12)]
    truth = {study: rng.choice(["", "0", "1"]) for study in rng.sample(studies, rng.randint(9, 12))}
    files = [(*study, f"f{study[1]}-{k}") for study in rng.sample(studies, rng.randint(5, 12)) for k in range(2)]
    tables = [csv(("subject_id", "study_id", "Edema"), *((*study, cell) for study, cell in truth.items()))]
    form = "p10/p{}/s{}/{}.jpg"
    if seed % 2:
        tables.insert(rng.randrange(2), csv(("subject_id", "study_id", "dicom_id"), *files))
        form = rng.choice([form, "{2}.jpg", "p{0}/{2}.jpg"])
    sources = [picture(form.format(*file), patient=[None, str(file[0]), f"p{file[0]}"][seed % 3]) for file in files]
    for options in ({}, {"patient_column": "subject_id"}):
        assert read(sources, *tables, target="Edema", **options).labels == [truth.get(f[:2]) or None for f in files]


@pytest.mark.parametrize("rows", ["sub-1,ses-1,a\nsub-1,ses-2,\nsub-2,ses-2,b\n", "1,1,a\n1,2,\n2,2,b\n2,3,c\n"])
def test_a_session_is_found_within_its_patient(read, rows):
    names = [f"sub-{n}/ses-{k}/x.png" for n in (1, 2) for k in (1, 2)]
    result = read(names, "subject,session,label\n" + rows)
    assert result.labels == ["a", None, None, "b"] and "match on subject and session" in result.notes


def test_studies_that_cannot_be_told_apart_are_refused(read):
    sources = [picture(name, patient="p1") for name in ("a.png", "b.png")]
    with pytest.raises(UserError, match=r"row 3, column label is blank and row 2 is not, but study names no image"):
        read(sources, "patient,study,label\np1,s1,x\np1,s2,\n")
    assert read(sources, "patient,note,label\np1,first,x\np1,second,\n").labels == ["x", "x"]


def test_a_files_blank_is_not_filled_from_its_patient(read):
    tables = "file,patient,label\na.png,p1,\nb.png,p1,x\n", "patient,label\np1,x\n"
    assert read(["a.png", "b.png"], *tables).labels == [None, "x"]


@pytest.mark.parametrize(("suffix", "separator"), [(".csv.gz", ","), (".tsv.gz", "\t")])
def test_gzip(read, suffix, separator):
    packed = gzip.compress("\ufeffid,label\r\na,é\r\n".replace(",", separator).encode())
    assert read(["a.png"], packed, suffix=suffix).labels == ["é"]
    for broken in (packed[:-12], packed[:12] + bytes(20) + packed[-8:]):
        with pytest.raises(UserError, match="damaged gzip"):
            read(["a.png"], broken, suffix=suffix)


def test_the_size_limit_holds_once_unpacked(read, monkeypatch):
    monkeypatch.setattr(table_module, "MAX_TABLE_BYTES", 500)
    with pytest.raises(UserError, match="over the limit"):
        read(["a.png"], gzip.compress(b"id,label\n" + b"a,x\n" * 500), suffix=".csv.gz")


@pytest.mark.parametrize(
    ("text", "suffix"),
    [
        ("set/a b/p1/,0\nset/a b/p2/,1\nset/c/p3/,\n", ".csv"),
        ("set/a b/p9/,1\nset/a b/p1/,0\nset/a b/p2/,1\n", ".csv"),
        ("c/p3/3.png,\na b/p1/1.png,0\na b/p2/2.png,1\n", ".csv"),
        ("0\t1.png\n1\t2.png\n", ".tsv"),
        ("1,0\n2,1\n", ".csv"),
        ("1.png 0\n2.png  1 \n", ".txt"),
        ("a b/p1/1.png 0\np2/2.png 1\n", ".txt"),
        ("file label\n1.png 0\n2.png 1\n", ".txt"),
    ],
)
def test_a_lone_column_beside_the_key_is_the_label(read, text, suffix):
    assert read(["a b/p1/1.png", "a b/p2/2.png", "c/p3/3.png"], text, suffix=suffix).labels == ["0", "1", None]


def test_columns_with_no_header_are_numbered(read):
    names = ["a.png", "b.png"]
    result = read(names, "p1 a.png x\np2 b.png y\n", suffix=".txt", target="column3", patient_column="column1")
    assert (result.labels, result.patients) == (["x", "y"], ["p1", "p2"])
    result = read(names, "a.png,p1\nb.png,p2\n", patient_column="column2")
    assert (result.labels, result.patients) == ([None, None], ["p1", "p2"])
    result = read(names, "a.png,train\nb.png,test\n")
    assert (result.labels, result.splits) == ([None, None], ["train", "test"])
    assert "it has no header and column2 is the split" in result.notes
    with pytest.raises(UserError, match="only lists names"):
        read(names, "a.png\nb.png\n", suffix=".txt")


def test_a_header_that_is_also_a_folder_stays_a_header(read):
    assert read(["T1/a.png", "T1/b.png"], "T1,label\nT1/a.png,x\nT1/b.png,y\n").labels == ["x", "y"]


FILES = [f"f{n}.png" for n in range(8)]


def table_of(**columns):
    return csv(("file", *columns), *zip(FILES, *columns.values(), strict=True))


@pytest.mark.parametrize(
    "header", ["subject_id", "participant_id", "PatientID", "Patient ID", "MRN", "patient_no", "subject", "pid"]
)
def test_a_plain_column_of_patients_wins_over_the_files(read, header):
    result = read([picture(name, patient=name) for name in FILES], table_of(**{header: "11223344"}))
    assert result.patients == list("11223344") and f"The column {header} gives 4 patients." in result.notes


def test_a_found_column_gives_way_to_options_and_its_gaps_are_no_patient(read):
    table = table_of(subject=[*"112233", "NA", "NA"], who="aaaabbbb")
    assert read(FILES, table).patients == [*"112233", None, None]
    assert read(FILES, table, patient_column="who").patients == list("aaaabbbb")
    assert read(FILES, table, patient_pattern=r"(\d)").patients == list("01234567")
    assert read(FILES, table, target="subject").patients == [None] * 8
    assert read(FILES, table, reader_version=1).patients == [None] * 8


def test_a_file_with_no_row_stays_with_its_patient(read):
    sources = [picture(name, patient=f"dicom{n // 2}") for n, name in enumerate(FILES[:4])]
    assert read(sources, "file,MRN\nf0.png,7\nf2.png,8\n").patients == list("7788")


@pytest.mark.parametrize("order", [1, -1])
def test_tables_that_spell_or_number_patients_differently(read, order):
    files = table_of(MRN=[f"9{n}" for n in "11223344"], subject_id="11223344")
    result = read(FILES, *[files, "PatientID,label\n1,a\n2,b\n3,c\n4,d\n"][::order])
    assert (result.labels, result.patients) == (list("aabbccdd"), list("11223344"))
    assert len(set(read(FILES, *[files, table_of(pid="55667788")][::order]).patients)) == 4


def test_lesions_stand_in_and_other_identifiers_are_offered(read):
    table = table_of(case_id="aaabbbcc", lesion_id="11223344", site_id="11112222", image_id="abcdefgh")
    result = read(FILES, table)
    assert result.patients == list("11223344")
    assert "4 groups of lesion_id stand in, as with --data.patient_column lesion_id" in result.notes
    assert "case_id puts 8 files in 3 groups" in result.notes and result.notes.count("--data.patient_column") == 2
    assert read([picture(name, patient=name, aliases=("1.2.3",)) for name in FILES], table).patients == FILES


def test_a_lesion_ties_the_patients_that_paths_give(read):
    sources = [picture(name, patient=patient) for name, patient in zip(FILES, "abbcdefg", strict=True)]
    result = read(sources, table_of(lesion_id="11223345"))
    assert result.patients == list("aaaaddfg") and "lesion_id ties their files into 4 groups" in result.notes
    counted = [picture(name, patient=patient) for name, patient in zip(FILES, "aaabbccd", strict=True)]
    assert read(counted, table_of(lesion_id="12312131")).patients == list("aaabbccd")
    assert "--data.patient_column case_id" in read(sources, table_of(case_id="11112233")).notes
    assert "--data.patient_column" not in read(sources, table_of(case_id="12234567")).notes


def test_folders_that_rows_name_stand_in_for_patients_unless_they_are_the_classes(read):
    names = [f"c{n}/{phase}.png" for n in range(3) for phase in "ab"]
    result = read(names, "my case,label\nc0,x\nc1,y\nc2,x\n")
    assert result.patients == [name[:2] for name in names] and "--data.patient_column 'my case'" in result.notes
    assert read(names, "folder,label\nc0,x\nc1,y\nc2,z\n").patients == [None] * 6


def foldered(one, other):
    return in_folders(f"{(one, other)[n // 4]}/{name}" for n, name in enumerate(FILES))


@pytest.mark.parametrize(
    ("folders", "columns", "option"),
    [
        (("a", "b"), {"lesion_id": "11223344", "dx": "xyxyxyxy", "dx_type": "hhhhcccc"}, "dx"),
        (("a", "b"), {"Patient ID": "11223344", "Finding Labels": "xyxyxyxy"}, "Finding Labels"),
        (("a", "b"), {"subject_id": "11223344", "sex": "mfmfmfmf", "Edema": "01010101"}, "Edema"),
        (("a", "b"), {"diagnosis": "aaabbbbb"}, "diagnosis"),
        (("a", "b"), {"MEL": "10010010", "NV": "01001001", "No: 3": "00100100"}, ["MEL", "NV", "No: 3"]),
        (("a", "b"), {"No Finding": [""] * 8, "dx": ["a", *[""] * 7], "Edema": "01010101"}, "dx"),
        (("a", "b"), {"age": "12345678"}, "COLUMN"),
    ],
)
def test_folders_do_not_become_classes_beside_an_unused_table(read, folders, columns, option):
    arguments = foldered(*folders), table_of(**columns)
    with pytest.raises(UserError, match=f"folders {', '.join(folders)} would.*file, {', '.join(columns)}") as error:
        read(*arguments)
    pasted = shlex.split(str(error.value).partition("as in ")[2].partition(". To use")[0])
    assert [pasted[0], yaml.safe_load(pasted[1])] == ["--data.target", option]
    assert read(*arguments, on_doubt="drop").labels == [None] * 8
    for way in ({"target": "label"}, {"strict": False}, {"on_doubt": "keep"}, {"classes": list(folders)}):
        assert read(*arguments, **way).labels == [folders[0]] * 4 + [folders[1]] * 4


@pytest.mark.parametrize(
    "columns",
    [
        {"patient": "11223344", "smoker": "01010101"},
        {"split": ["train", "test"] * 4, "age": "12345678"},
        {"subject_id": "11223344", "sex": "mfmfmfmf"},
        {"diagnosis": "AAAABBBB"},
        {"subtype": "11223344", "smoker": "01010101"},
    ],
    ids="-".join,
)
def test_a_table_in_use_or_in_agreement_leaves_the_folders_their_classes(read, columns):
    assert read(foldered("a", "b"), table_of(**columns)).labels == list("aaaabbbb")


def test_folders_that_are_no_classes_ask_for_the_label_too(read):
    names, table = [f"part_{n % 2}/{name}" for n, name in enumerate(FILES)], table_of(dx="xxyyxxyy")
    with pytest.raises(UserError, match=r"folders are no classes.*file, dx.*--data\.target dx"):
        read(names, table)
    assert read(names, table, on_doubt="drop").labels == read(names, table_of(MRN="11223344")).labels == [None] * 8
    assert "--data.target dx" in read(FILES, table).notes


def test_a_table_in_the_root_is_named_and_stops_a_run_if_its_labels_differ(read):
    sources = foldered("a", "b")
    Path("broken.csv").write_bytes(b"\xff")
    Path("other.csv").write_text("file,label\nz.png,1\n")
    Path("meta.csv").write_text(table_of(label="aaaabbbb"))
    assert read(sources, root=".").notes.count("--data.table meta.csv.") == 1
    Path("meta.csv").write_text(table_of(dx="xyxyxyxy"))
    with pytest.raises(UserError, match=r"pass --data\.table meta\.csv --data\.target dx\. To use the folders"):
        read(sources, root=".")
    assert "meta.csv" in read(sources, root=".", on_doubt="drop").notes
    for way in ({"target": "label"}, {"strict": False}, {"on_doubt": "keep"}):
        assert "meta.csv" not in read(sources, root=".", **way).notes


def test_a_layout_may_give_several_labels(read, monkeypatch):
    monkeypatch.setitem(LAYOUTS, "lists", None)

    class Lists(Layout):
        name = "lists"

        def find_cases(self, *_):
            return []

    sources = [picture(f"{n}", layout="lists", label=label) for n, label in enumerate(["0|3", "(none)", "3"])]
    result = read(sources)
    assert (result.task.kind, result.task.classes, result.labels) == ("multilabel", ("0", "3"), ["0|3", "(none)", "3"])
    assert read(sources, label_map={"3": "mass"}).labels == ["0|mass", "(none)", "mass"]
    with pytest.raises(UserError, match="takes one value an item"):
        read(sources, task="classification")
    assert read(in_folders(["a|b/1.png", "c/2.png"])).task.kind == "classification"


def of_patients(path, parts):
    return [picture(path.format(p=p, part=part), patient=f"p{p}") for p in range(4) for part in parts]


@pytest.mark.parametrize("mixed", [0, 1])
@pytest.mark.parametrize(
    ("header", "path", "parts", "cells"),
    [
        ("eye", "p{p}/{part}/1.png", ("OD", "OS"), None),
        ("laterality", "p{p}_{part}.png", ("left", "right"), ("Left", "Right")),
        ("study_id", "p{p}/p{p}_{part}_t2w.png", ("1000000", "1000001"), None),
        ("StudyDate", "p{p}/{part}/1.png", ("20190304", "20210607"), ("2019-03-04", "2021-06-07")),
        ("visit", "p{p}_{part}.png", ("v1", "v2"), ("1", "2")),
        ("visit", "p{p}/{part}/1.png", ("1", "2"), None),
    ],
)
def test_a_row_about_one_eye_or_study_leaves_the_other_alone(read, header, path, parts, cells, mixed):
    chosen = [p // 2 * mixed for p in range(4)]
    table = csv(("patient", header, "label"), *((f"p{p}", (cells or parts)[chosen[p]], "ab"[p % 2]) for p in range(4)))
    result = read(of_patients(path, parts), table)
    assert result.labels == ["ab"[p % 2] if n == chosen[p] else None for p in range(4) for n in range(2)]
    assert f"match on patient and {header}" in result.notes
    assert read(of_patients(path, parts), table, id_column="patient").labels == list("aabbaabb")


def test_an_eye_that_is_missing_matches_nothing_and_both_are_both(read):
    table = "patient,eye,label\np0,left,a\np1,both,b\np2,,a\np3,left,b\n"
    sources = of_patients("p{p}_{part}.png", ("left", "right"))
    assert read(sources[:6] + sources[7:], table).labels == ["a", None, "b", "b", "a", "a", None]


@pytest.mark.parametrize(
    ("header", "cell", "options"),
    [
        ("diagnosis", "left", {}),
        ("handedness", "left", {}),
        ("side", "left", {"columns": ["side"]}),
        ("case_side", "left", {"target": "case_side"}),
        ("eye", "left", {"reader_version": 1}),
        ("site_id", "1", {}),
        ("one,other", "left,right", {}),
    ],
)
def test_a_row_about_the_patient_stays_whole(read, header, cell, options):
    table = csv(("patient", header, "label"), *((f"p{p}", cell, "a") for p in range(4)))
    assert None not in read(of_patients("p{p}_{part}.png", ("left_1", "right_2")), table, **options).labels


@pytest.mark.parametrize("id_column", [None, "study_id"])
def test_studies_in_file_names_have_their_own_labels(read, id_column):
    rows = [(10000 + n // 2, 1000000 + n, "ab"[n % 2]) for n in range(8)]
    names = [f"{patient}/{patient}_{study}_t2w.png" for patient, study, _ in rows]
    result = read(names, csv(("patient_id", "study_id", "label"), *rows[:7]), id_column=id_column)
    assert result.labels == [*"abababa", None]
    assert result.patients[:7] == [name[:5] for name in names[:7]] and (id_column or result.patients[7] == "10003")


def test_a_list_with_no_header_is_offered_its_label_and_its_patients(read):
    rows = [(n // 2 + 5, f"img-{n}.png", ("no", "yes")[n // 2 % 2], "xyz"[n % 3]) for n in range(12)]
    names = [f"{'ab'[n % 2]}/img-{n}.png" for n in range(12)]
    with pytest.raises(UserError, match=r"--data\.target column3"):
        read(names, csv(*rows))
    assert "--data.patient_column column1" in read(names, csv(*rows), target="column3").notes


def test_a_table_of_patients_is_pointed_to_the_pattern(read):
    arguments = ["IXI002-T1.png", "IXI012-T1.png"], "IXI_ID,label\n2,a\n12,b\n"
    with pytest.raises(UserError, match=r"--data\.patient_pattern lets the table join"):
        read(*arguments)
    assert read(*arguments, patient_pattern=r"IXI0*(\d+)").labels == ["a", "b"]
