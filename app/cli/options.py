"""Command-line options made from the fields of the settings, so that the two cannot drift apart."""

from collections.abc import Callable, Iterable
from inspect import Parameter, signature
from pathlib import Path
from typing import Annotated, Literal, get_args, get_origin

import typer

from pgssd.settings import Settings, flag, is_path, kinds_of

Command = Callable[..., None]
Config = Annotated[Path | None, typer.Option(metavar="FILE", help="A site's YAML settings. Options win over it.")]

_OTHER_FLAGS = {"weights": ("-m", "--model")}


def with_settings(names: Iterable[str]) -> Callable[[Command], Command]:
    """Give a command an option per named field, in place of its `**options`. Options that are not given are None."""

    def decorate(command: Command) -> Command:
        own = [parameter for parameter in signature(command).parameters.values() if parameter.name != "options"]
        command.__signature__ = signature(command).replace(parameters=[*own, *map(_parameter, names)])  # type: ignore[attr-defined]
        return command

    return decorate


def _parameter(name: str) -> Parameter:
    """A switch for a yes-or-no field, and otherwise text, which the settings parse as they parse the file's."""
    field = Settings.model_fields[name]
    kinds = kinds_of(name)
    choices = [str(choice) for kind in kinds if get_origin(kind) is Literal for choice in get_args(kind)]
    number = "NUMBER" if int in kinds or float in kinds else "TEXT"
    default = "" if field.default in (None, False, ()) else f"  [default: {field.default}]"
    option = typer.Option(
        None,
        f"{flag(name)}/--no-{flag(name)[2:]}" if bool in kinds else flag(name),
        *_OTHER_FLAGS.get(name, ()),
        metavar=None if bool in kinds else "|".join(choices) or ("PATH" if is_path(name) else number),
        help=f"{field.description}{default}",
        show_default=False,
    )
    annotation = (bool | None) if bool in kinds else (str | None)
    return Parameter(name, Parameter.KEYWORD_ONLY, default=option, annotation=annotation)
