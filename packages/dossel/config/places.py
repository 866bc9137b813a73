"""Pipeline keys that name ground: areas of interest and regions."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from dossel.config.values import Number, Section, Text, Values


class Area(Section):
    bbox: tuple[Number, Number, Number, Number] | None = None
    """West, south, east and north, in degrees."""
    file: Text | None = None
    """Polygons in any CRS: a GeoPackage, Shapefile or GeoJSON."""
    layer: Text | None = None
    """The layer to read, where the file has several."""
    where: dict[Text, Values] = {}
    """Takes only polygons whose columns hold one of these values."""
    longitude: float | None = Field(None, ge=-180, le=180)
    """Of a square's centre."""
    latitude: float | None = Field(None, ge=-90, le=90)
    """Of a square's centre."""
    size_km: float | None = Field(None, gt=0, le=2000)
    """The square's side."""

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        if len(self.changed("longitude", "latitude", "size_km")) in (1, 2):
            raise ValueError("a square needs longitude, latitude and size_km. Give all three")
        if self.one_of("bbox", "file", "size_km") != "file":
            self.refuse(["layer", "where"], "without `file`")
        if self.bbox:
            west, south, east, north = self.bbox
            if not (-180 <= west < east <= 180 and -90 <= south < north <= 90):
                raise ValueError(
                    f"bbox {list(self.bbox)} is not west, south, east and north in degrees. An "
                    "area that crosses 180 degrees must be divided into two sites"
                )
        return self


def _unfold_area(value: Any) -> Any:
    if isinstance(value, str):
        corners = value.split(",")
        return {"bbox": corners} if len(corners) == 4 else {"file": value}
    return {"bbox": value} if isinstance(value, list | tuple) else value


AnyArea = Annotated[Area, BeforeValidator(_unfold_area)]


class Regions(Section):
    file: Text
    """Polygons in any CRS: a GeoPackage, Shapefile or GeoJSON."""
    attribute: Text
    """The column that holds each polygon's region."""
    layer: Text | None = None
    """The layer to read, where the file has several."""
