"""Settings of weights that come from elsewhere."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, JsonValue, PositiveFloat, PositiveInt

from anchorprobe_core.settings import Settings


def _empty_if_null(given: Any) -> Any:
    return {} if given is None else given


class InputSettings(Settings):
    """The architecture and its input. Unset keys follow the weights, or timm's defaults for the backbone."""

    backbone: str | None = None
    """timm architecture name. Needed from scratch, and for a bare timm state dict."""
    backbone_args: Annotated[dict[str, JsonValue], BeforeValidator(_empty_if_null)] = Field(default={})
    """Arguments for timm's constructor. `null` drops those of the shared recipe."""
    image_size: Annotated[PositiveInt, Field(le=4096)] | None = None
    """Side of the square input."""
    crop_pct: Annotated[float, Field(gt=0, le=1)] | None = None
    """Share of the resized shorter side that evaluation keeps."""
    interpolation: Literal["nearest", "bilinear", "bicubic", "lanczos"] | None = None
    """Resizing filter."""
    mean: tuple[float, float, float] | None = None
    """Channel means for normalisation."""
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] | None = None
    """Channel standard deviations for normalisation."""

    def preprocessing(self) -> dict[str, Any]:
        """The preprocessing keys that are set."""
        keys = {"image_size", "crop_pct", "interpolation", "mean", "std"}
        return self.model_dump(include=keys, exclude_none=True)


class WeightsSettings(InputSettings):
    """Pretrained weights, and how they are to be fed."""

    weights: str
    """timm name, hub name (`@revision` may follow), `torchvision:<name>`, or a local file or folder."""

    def local_file(self) -> Path | None:
        """Where the weights would be in our own layout, if they are on this machine."""
        path = Path(self.weights).expanduser()
        if path.is_dir():
            return path / "model.safetensors"
        return path if path.exists() else None
