import pytest

from ssdmm.evaluation import load_dataset


@pytest.fixture
def load_frame(tmp_path):
    """Save a DataFrame, and its metadata if there are any, and read them as a user would."""

    def read(frame, metadata=None, **options):
        frame.to_csv(tmp_path / "t.csv", index=False)
        if metadata is not None:
            metadata.to_csv(tmp_path / "m.csv", index=False, sep=";", decimal=",")
            options["metadata"] = tmp_path / "m.csv"
        return load_dataset(tmp_path / "t.csv", **options)

    return read
