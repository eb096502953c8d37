"""The types that settings are made of."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

STRIDE = 32  # of the coarsest feature map
MAX_QUERIES = 5000

Share = Annotated[float, Field(ge=0, le=1)]
PositiveShare = Annotated[float, Field(gt=0, le=1)]
Text = Annotated[str, Field(min_length=1)]
Side = Annotated[int, Field(ge=64, le=4096, multiple_of=STRIDE)]
QueryCount = Annotated[int, Field(ge=0, le=MAX_QUERIES)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)
