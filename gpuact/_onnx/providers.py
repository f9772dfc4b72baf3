"""Execution providers. There is one, and it runs a model whichever the caller asks for."""

from collections.abc import Mapping

PROVIDER = "GpuactExecutionProvider"


def get_available_providers() -> list[str]:
    """Ours, and the CPU's name for it: libraries ask for that one, and check that it is there."""
    return [PROVIDER, "CPUExecutionProvider"]


def get_device() -> str:
    """Always "GPU". `gpuact.default_device()` says which."""
    return "GPU"


class OneProvider:
    """The methods by which a session of ONNX Runtime's picks among its providers."""

    def get_providers(self) -> list[str]:
        """One name, as no node ever falls back to another provider."""
        return [PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        """That provider has none."""
        return {PROVIDER: {}}

    def set_providers(self, providers: object = None, provider_options: object = None) -> None:
        """Has no effect."""

    def set_ep_dynamic_options(self, options: Mapping[str, str]) -> None:
        """Has no effect."""

    def enable_fallback(self) -> None:
        """Has no effect."""

    def disable_fallback(self) -> None:
        """Has no effect."""

    # Private in ONNX Runtime, but InsightFace reads them.
    _providers = property(get_providers)
    _provider_options = property(get_provider_options)
