"""The extensions of well-known file formats. No command writes one format under another's name."""

import os

_IMAGES = (
    ".apng .avif .bmp .dng .exr .gif .heic .heif .ico .j2k .jfif .jp2 .jpe .jpeg .jpg .jxl .pbm "
    ".pgm .png .pnm .ppm .psd .qoi .svg .tga .tif .tiff .webp"
)
_TEXT = ".csv .htm .html .json .jsonl .md .toml .tsv .txt .xml .yaml .yml"
_ARRAYS = (
    ".arrow .ckpt .feather .fits .gguf .h5 .hdf .hdf5 .joblib .mat .nc .nii .npy .npz .onnx .ort "
    ".parquet .pb .pickle .pkl .pt .pth .safetensors .tflite .zarr"
)
_OTHERS = ".7z .bz2 .flac .gz .mp3 .mp4 .ods .pdf .tar .tgz .wav .xls .xlsx .xz .zip .zst"

IMAGES = frozenset(_IMAGES.split())
KNOWN = IMAGES | frozenset(f"{_TEXT} {_ARRAYS} {_OTHERS}".split())


def extension_of(path: str) -> str:
    """Returns the extension in lower case and with its dot, or "" if the name has none."""
    _, dot, extension = os.path.basename(path).rpartition(".")
    return f".{extension.lower()}" if dot else ""
