"""How an option is declared, checked and described. `settings` has the options themselves."""

import inspect
import re
from collections.abc import Callable, Mapping, Sized
from typing import Any, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from ecotyper_dask.errors import InputError, nearest


def option(
    default: Any,
    text: str,
    *flags: str,
    yaml: tuple[str, ...] = (),
    metavar: str = "",
    **bounds: Any,
) -> Any:
    """An option, with its further command-line flags and its keys in the R program's YAML."""
    names: dict[str, Any] = {"flags": flags, "yaml": yaml, "metavar": metavar}
    return Field(default, description=text, json_schema_extra=names, **bounds)


def names_of(field: Any) -> dict[str, Any]:
    """The `flags`, `yaml` keys and `metavar` that `option` attached to a field."""
    return dict(field.json_schema_extra)


def like(settings: type[BaseModel], name: str, **changes: Any) -> Any:
    """Another command's option, with another default, text or flags."""
    field = settings.model_fields[name]
    own = {"default": field.default, "text": field.description, **names_of(field), **changes}
    copied = option(
        own["default"], own["text"], *own["flags"], yaml=own["yaml"], metavar=own["metavar"]
    )
    copied.metadata = [item for item in field.metadata if not isinstance(item, BeforeValidator)]
    return copied


def as_list(given: Any) -> list[Any]:
    """An option that can be repeated, whether or not it was."""
    return list(given) if isinstance(given, list | tuple) else [given]


def one_for_each(given: Any, among: Sized, what: str) -> list[Any]:
    """A repeated option's values, where one alone serves all."""
    if len(values := as_list(given)) not in (1, len(among)):
        raise InputError(
            f"There are {len(values)} {what} for {len(among)} datasets. Give one, or one for each."
        )
    return values * (len(among) // len(values))


def split(value: Any) -> Any:
    if isinstance(value, int | float):
        return [value]
    return [part.strip() for part in value.split(",")] if isinstance(value, str) else value


def pairs(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    # A comma separates pairs only where another follows: `type=CD4-positive, alpha-beta T cell`.
    first, equals, rest = value.partition("=")
    head, *others = re.split(",(?=[^,=]*=)", rest)
    parts = [part.rpartition("=") for part in (first + equals + head, *others)]
    if not all(key and equals for key, equals, _ in parts):
        raise ValueError("expected NAME=VALUE pairs, separated by commas")
    return {key.strip(): item.strip() for key, _, item in parts}


class Options(BaseModel):
    """A command's options."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, defer_build=True, coerce_numbers_to_str=True
    )

    @classmethod
    def spellings(cls, name: str) -> list[str]:
        """What a message calls an option."""
        return [flag(name), *map(repr, names_of(cls.model_fields[name])["yaml"][:1])]

    @classmethod
    def checked(cls, given: Mapping[str, Any]) -> Self:
        """Validate, turning the first fault into one message."""
        for name in given.keys() - cls.model_fields.keys():
            raise InputError(f"There is no option {name!r}. {nearest(name, cls.model_fields)}")
        try:
            return cls(**given)
        except ValidationError as error:
            fault = error.errors()[0]
            name = str(fault["loc"][0])
            cause = fault["msg"].removeprefix("Value error, ").replace("Input should", "should")
            shown = "refused" if name.endswith("token") else repr(str(given.get(name))[:80])
            raise InputError(f"{' or '.join(cls.spellings(name))} is {shown}: {cause}.") from None


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


F = TypeVar("F", bound=Callable[..., Any])


def takes(settings: type[Options]) -> Callable[[F], F]:
    """List a function's `**options` in its signature and docstring, for `help` and completion."""

    def describe(function: F) -> F:
        signature = inspect.signature(function)
        parameters = [p for p in signature.parameters.values() if p.kind != p.VAR_KEYWORD]
        lines = [inspect.getdoc(function) or "", "", "Options", "-------"]
        for name, field in settings.model_fields.items():
            if name not in signature.parameters:
                kind = inspect.Parameter.KEYWORD_ONLY
                parameters.append(inspect.Parameter(name, kind, default=field.default))
                lines += [name, f"    {field.description}"]
        function.__doc__ = "\n".join(lines)
        function.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        return function

    return describe
