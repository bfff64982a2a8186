"""Folders and manifests of images."""

import pytest

from ssdmm import InputError
from ssdmm.evaluation import load_dataset


@pytest.fixture
def touch(tmp_path):
    def make(*names):
        for name in names:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).touch()
        return tmp_path

    return make


def manifest(folder, text, **options):
    (folder / "list.csv").write_text(text, encoding="utf-8")
    return load_dataset(folder / "list.csv", **options)


def test_subfolders_are_classes_and_clutter_is_ignored(touch):
    folder = touch(
        *("ill/b.PNG", "ill/IM0001", "well/deep/1.2.840.77", "well/a.dcm", "ill/masks/b.png"),
        *(".DS_Store", "ill/._b.PNG", "ill/Thumbs.db", "__MACOSX/ill/b.png", "README", "notes.md"),
    )
    (folder / "ill" / "loop").symlink_to(folder)
    data = load_dataset(folder)
    assert list(data.names) == ["ill/IM0001", "ill/b.PNG", "well/a.dcm", "well/deep/1.2.840.77"]
    assert list(data.y) == ["ill", "ill", "well", "well"]
    assert "notes.md" in data.notes[0]


def test_train_and_test_folders_are_splits_not_classes(touch):
    data = load_dataset(touch("Train/a/1.png", "Train/b/2.png", "test/a/3.png", "val/b/4.png"))
    assert list(data.split) == ["train", "train", "test", "validation"]
    assert list(data.training().y) == ["a", "b"]


def test_many_folders_in_each_class_are_patients(touch):
    folder = touch(*(f"{c}/{c}{p}/{i}.png" for c in "ab" for p in range(5) for i in range(2)))
    assert list(load_dataset(folder).groups[:4]) == ["a0", "a0", "a1", "a1"]


def test_unlabelled_folders_and_single_images(touch):
    folder = touch("1.png", "2.png")
    assert load_dataset(folder).y is None
    assert list(load_dataset(folder / "2.png").X) == [folder / "2.png"]
    touch("ill/3.png")
    with pytest.raises(InputError, match=r"1\.png, 2\.png has no label"):
        load_dataset(folder)
    assert list(load_dataset(folder, strict=False).y) == ["", "", "ill"]


def test_a_manifest_from_windows(touch):
    folder = touch("films/a.png", "films/e\u0301.png", "films/c.png", "m/a.png")
    data = manifest(
        folder,
        "\ufeffStudy 7\nFile ;LABEL;Patient ID;Split;Mask\n"
        "films\\a.png;01;007;Training;m\\a.png\n"
        ".\\FILMS\\é.PNG;02;7;TEST;\n"
        "C:\\Users\\me\\films\\c.png;01;8;train;\n"
        "films\\gone.png;01;9;train;\n",
    )
    assert [path.exists() for path in data.X] == [True, True, True, False]
    assert list(data.y) == ["01", "02", "01", "01"]
    assert list(data.training().groups) == ["007", "8", "9"]
    assert list(data.masks) == [folder / "m/a.png", None, None, None]
    assert data.names[0] == "films\\a.png"


@pytest.mark.parametrize(
    "text, message",
    [
        ("file,label\nx.png,a\n", "None of the files"),
        ("file,label\na.png,a\n,b\n", "row 3: column 'file' is blank"),
        ("file,label,patient\na.png,a,1\nb.png,b,\n", r"b\.png has no group"),
        ("file,label\nC:\\ill\\a.png,a\nC:\\well\\a.png,b\n", "both lead to"),
        ("picture,label\na.png,a\n", "a column named 'file'"),
    ],
)
def test_unusable_manifests_name_the_cause(touch, text, message):
    with pytest.raises(InputError, match=message):
        manifest(touch("a.png", "b.png"), text)


def test_a_folder_is_read_through_its_manifest(touch):
    folder = touch("images/a.png", "images/b.png")
    (folder / "manifest.csv").write_text("file,label,age\nimages/b.png,ill,3.5\n")
    assert list(load_dataset(folder).y) == ["ill"]


def test_features_beside_their_images_are_a_table(touch):
    header = ",".join(f"f{number}" for number in range(9))
    data = manifest(touch("a.png"), f"file,label,{header}\na.png,ill{',1.5' * 9}\n")
    assert (data.kind, data.X.shape, list(data.ids.file)) == ("table", (1, 9), ["a.png"])


def test_masks_are_matched_by_name_and_never_shared(touch):
    folder = touch("x/ill/1.jpg", "x/well/2.jpg", "m/1.png", "m/2_mask.png")
    masks = load_dataset(folder / "x", masks=folder / "m").masks
    assert [mask.name for mask in masks] == ["1.png", "2_mask.png"]
    touch("x/well/1.jpg")
    with pytest.raises(InputError, match="could be the mask of"):
        load_dataset(folder / "x", masks=folder / "m")
    touch("x/well/3.jpg")
    with pytest.raises(InputError, match=r"none or several for 3\.jpg"):
        load_dataset(folder / "x", masks=folder / "m")
