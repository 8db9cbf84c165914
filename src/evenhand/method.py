"""What models and repairs have in common: a name, a source and validated settings."""

import inspect
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self, dataclass_transform

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from evenhand.errors import InputError
from evenhand.io.storage import stored
from evenhand.registry import method_class


@stored("recipe")
@dataclass(frozen=True)
class Recipe:
    """A method's name and its settings, those chosen on validation data included: enough to fit it again."""

    method: str
    settings: dict[str, Any]

    def build(self) -> Any:
        """The method with these settings."""
        return method_class(self.method)(**self.settings)


# Type checkers do not read a default that `Field` takes by position. Told of no field function, they see one in each.
@dataclass_transform(kw_only_default=True)
class Method(BaseModel):
    """A method is its settings: each is a field with bounds and a description, and unknown names are refused."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    name: ClassVar[str]
    purpose: ClassVar[str]
    source: ClassVar[str]
    details: ClassVar[str]
    _example: ClassVar[str] = ""
    exportable: ClassVar[bool] = True
    """Whether it gives a plain dot product (a repair: when its base is one)."""
    export_needs: ClassVar[str] = ""
    """The condition, where it is `exportable` only with some settings or data."""
    serves_one_user: ClassVar[bool] = True
    """Whether a user's list is the same whoever else is in the call."""

    seed: int = Field(default=0, ge=0, lt=2**31, description="Seed of every random choice.")

    @classmethod
    def __pydantic_init_subclass__(cls, **_: Any) -> None:
        """A method's docstring holds only its details. The rest of it is made from its fields."""
        if {"name", "purpose"} <= vars(cls).keys():
            cls.details = inspect.cleandoc(cls.__doc__ or "")
            settings = "\n".join(f"    {name}: {field.description}" for name, field in cls.model_fields.items())
            call = f"eh.{cls.__name__}({'epochs=2' * ('epochs' in cls.model_fields)})"
            parts = cls.purpose, cls.details, f"Source: {cls.source}.", f"Args:\n{settings}"
            cls.__doc__ = "\n\n".join(filter(None, parts)) + cls._example.format(call=call, name=cls.name)

    def __init__(self, **settings: Any) -> None:
        try:
            super().__init__(**settings)
        except ValidationError as error:
            raise InputError(self._explain(error)) from None

    @classmethod
    def _explain(cls, error: ValidationError) -> str:
        first = error.errors()[0]
        if first["type"] == "extra_forbidden":
            return f"{cls.name} has no setting {first['loc'][0]!r}. Its settings: {', '.join(cls.model_fields)}."
        if not first["loc"]:
            return f"{cls.name}: {first['msg'].removeprefix('Value error, ')}"
        return f"{cls.name}: {first['loc'][0]} cannot be {first['input']!r}. {first['msg']}."

    def with_settings(self, **settings: Any) -> Self:
        """A validated copy with some settings changed."""
        return type(self)(**{**self.model_dump(exclude_unset=True), **settings})

    def given(self, prefix: str = "") -> dict[str, Any]:
        """The settings that are not at their defaults, as `--set` takes them. A file is named without its folder."""
        settings = self.model_dump(mode="json", exclude_defaults=True, exclude={"seed"})
        return {
            prefix + name: own.name if isinstance(own := getattr(self, name), Path) else value
            for name, value in settings.items()
        }

    @property
    def recipe(self) -> Recipe:
        return Recipe(self.name, self.model_dump(mode="json"))
