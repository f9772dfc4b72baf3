"""Write a sentence as a .wav, with Piper's own library and one of its voices, run by gpuact.

pip install ".[speak]"
python demos/speak.py "Hello from the graphics card." -o hello.wav
"""

import argparse
import wave
from pathlib import Path

from huggingface_hub import hf_hub_download
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError

import gpuact as ga

REPOSITORY = "rhasspy/piper-voices"


def fetch(voice: str) -> str:
    """Downloads a voice such as "en_US-ljspeech-medium", and returns the path of its model.

    Piper also needs the voice's settings, a .json file that it looks for beside the model.
    """
    locale, speaker, quality = voice.split("-")
    name = f"{locale.partition('_')[0]}/{locale}/{speaker}/{quality}/{voice}.onnx"
    hf_hub_download(REPOSITORY, f"{name}.json")
    return hf_hub_download(REPOSITORY, name)


def speak(text: str, model: str | Path, output: Path) -> float:
    """Writes the speech to `output`, and returns its length in seconds."""
    # Piper is written for ONNX Runtime. This call, made before the import, runs it on gpuact.
    ga.onnx.replace_onnxruntime()
    from piper import PiperVoice

    voice = PiperVoice.load(model)
    rate = voice.config.sample_rate
    samples = b"".join(sentence.audio_int16_bytes for sentence in voice.synthesize(text))
    with output.open("wb") as file, wave.open(file, "wb") as sound:
        sound.setparams((1, 2, rate, 0, "NONE", ""))
        sound.writeframes(samples)
    return len(samples) / 2 / rate


def main() -> None:
    parser = argparse.ArgumentParser(description="Write a sentence as a .wav.")
    parser.add_argument("text", nargs="?", default="Hello from the graphics card.")
    parser.add_argument("-o", "--output", type=Path, default=Path("speech.wav"))
    parser.add_argument(
        "--voice",
        default="en_US-ljspeech-medium",
        help=f"a name in {REPOSITORY}, or a voice's .onnx file (default: %(default)s)",
    )
    args = parser.parse_args()
    if not args.text.strip():
        parser.error("there is nothing to say.")
    try:
        model = args.voice if args.voice.endswith(".onnx") else fetch(args.voice)
    except (ValueError, HfHubHTTPError, LocalEntryNotFoundError):
        parser.error(f"cannot get {args.voice!r} from {REPOSITORY}. Try en_US-ljspeech-medium.")
    try:
        seconds = speak(args.text, model, args.output)
    except ModuleNotFoundError as error:
        parser.error(f"{error.name} is missing: pip install '.[speak]'")
    except (OSError, ga.GpuactError) as error:
        parser.error(str(error))
    print(f"Wrote {seconds:.1f} s of speech to {args.output}, on {ga.default_device()}.")


if __name__ == "__main__":
    main()
