"""Settings of weights that come from elsewhere."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, JsonValue, PositiveFloat, PositiveInt, model_validator

from anchorprobe_core.errors import listing
from anchorprobe_core.settings import Settings

PIXELS = "pixels"
_PREPROCESSING = ("image_size", "crop_pct", "interpolation", "mean", "std")


def _empty_if_null(given: Any) -> Any:
    return {} if given is None else given


class InputSettings(Settings):
    """The architecture and its input. Unset keys follow the weights, or timm's defaults for the backbone."""

    backbone: str | None = None
    """timm architecture name, or a wide ResNet such as `wrn_40_2`. Needed from scratch, and for a bare state dict."""
    factory: str | None = None
    """In place of `backbone`: `file.py:function` or `package.module:function`, which makes a module from images to
    features [B, D]. From Python, also the function or the module itself."""
    backbone_args: Annotated[dict[str, JsonValue], BeforeValidator(_empty_if_null)] = Field(default={})
    """Arguments for timm's constructor or the factory, or entries of a transformers config. `null` drops those of the
    shared recipe."""
    part: str | None = None
    """Which backbone of a file that holds several, such as `teacher.backbone`: a path through dicts and prefixes."""
    stem: str | list[str] | None = None
    """For anchoring: the submodule that meets the pixels, or several, if that cannot be found."""
    image_size: Annotated[PositiveInt, Field(le=4096)] | None = None
    """Side of the square input. Weights whose input is not square keep their shape at their own height."""
    crop_pct: Annotated[float, Field(gt=0, le=1)] | None = None
    """Share of the resized shorter side that evaluation keeps."""
    interpolation: Literal["nearest", "bilinear", "bicubic", "lanczos"] | None = None
    """Resizing filter."""
    mean: tuple[float, float, float] | None = None
    """Channel means for normalisation."""
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] | None = None
    """Channel standard deviations for normalisation."""
    follow: Literal["makers", "timm"] = "makers"
    """Whose features pretrained weights give where timm's differ from those of their makers' own code."""

    @model_validator(mode="after")
    def _one_architecture(self) -> Self:
        if self.factory is None:
            if self.backbone_args.get("features_only"):
                raise ValueError("backbone_args.features_only is not needed; choose a layer with features.layer")
        elif self.backbone is not None:
            raise ValueError("give either backbone or factory (set the other to null, and backbone_args with it)")
        elif not is_live(self.factory) and not all(self.factory.rpartition(":")):
            raise ValueError(f'factory is "{self.factory}"; expected a file and a function, as in "mynet.py:build"')
        return self

    def preprocessing(self) -> dict[str, Any]:
        """The preprocessing keys that are set."""
        return self.model_dump(include=set(_PREPROCESSING), exclude_none=True)

    def defaults_taken(self, origin: str) -> list[str]:
        """A choice that says where the preprocessing keys come from that are not set, if there are any."""
        unset = [key for key in _PREPROCESSING if getattr(self, key) is None]
        return [f"taken from {origin}: {listing(unset)}"] if unset else []

    def stems(self) -> list[str]:
        return [self.stem] if isinstance(self.stem, str) else list(dict.fromkeys(self.stem or ()))


def is_live(name: str) -> bool:
    """Whether it stands in a config for a Python object."""
    return name.startswith("<live ")


def files_of_folder(folder: Path) -> list[Path]:
    """Those of a folder of weights that tell it from another."""
    return [file for file in sorted(folder.iterdir()) if file.suffix in (".safetensors", ".json", ".bin")]


class WeightsSettings(InputSettings):
    """Pretrained weights, and how they are to be fed."""

    section = "models"

    weights: str | None = None
    """As for a model. A factory's module may have its own."""

    @property
    def name(self) -> str:
        return self.weights or self.factory or ""

    @property
    def path(self) -> Path | None:
        """The file or folder, if the weights are on this machine."""
        if self.weights is None or self.are_pixels:
            return None
        path = Path(self.weights).expanduser()
        return path if path.exists() else None

    @property
    def are_pixels(self) -> bool:
        """A checkpoint of that name comes first."""
        stored = (Path(PIXELS), Path(PIXELS, "model.safetensors"), Path(PIXELS, "pytorch_model.bin"))
        return self.weights == PIXELS and not any(file.is_file() for file in stored)

    def local_file(self) -> Path | None:
        """Where the weights would be in our own layout, if they are on this machine."""
        path = self.path
        return path / "model.safetensors" if path and path.is_dir() else path
