"""Execution providers. gpuact has one, and uses it whichever provider the caller asks for."""

from collections.abc import Mapping

PROVIDER = "GpuactExecutionProvider"


def get_available_providers() -> list[str]:
    """Returns the names of gpuact's provider and of "CPUExecutionProvider".

    Both names mean gpuact. The second is listed because many libraries check that it is available.
    """
    return [PROVIDER, "CPUExecutionProvider"]


def get_device() -> str:
    """Always returns "GPU". `gpuact.default_device()` tells you which adapter is in use."""
    return "GPU"


class OneProvider:
    """The methods of ONNX Runtime's sessions for choosing a provider. gpuact has only one."""

    def get_providers(self) -> list[str]:
        """Returns `["GpuactExecutionProvider"]`. No node ever falls back to another provider."""
        return [PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        """Returns an empty dict of options for gpuact's provider."""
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
