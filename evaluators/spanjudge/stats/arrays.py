"""NumPy arrays that pydantic can store as JSON."""

from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import GetPydanticSchema
from pydantic_core import core_schema

_AS_LISTS = core_schema.no_info_plain_validator_function(
    lambda lists: np.asarray(lists, dtype=float),
    serialization=core_schema.plain_serializer_function_ser_schema(np.ndarray.tolist),
)

Floats = Annotated[NDArray[np.float64], GetPydanticSchema(lambda *_: _AS_LISTS)]
Array = NDArray[Any]
