"""A reader takes the newest result for the best, so a poorer one is withheld, or says that it is poorer."""

from collections.abc import Sequence

from pgssd.app.service.outcomes import Basis, Outcome
from pgssd.errors import Refusal


class Withheld(Refusal):
    """The archive has a better result of this study, and gets nothing."""


def compare(basis: Basis, earlier: Sequence[Outcome], *, passes_named: bool, has_folder: bool) -> list[str]:
    """Warnings for a result that lacks what an earlier one had, if the study's folder in the inbox asks for it.

    While an earlier result's images are in the spool, only settings can leave some out, so those are not compared.
    """
    warnings: dict[str, str] = {}
    for outcome in earlier:
        if not (before := outcome.summary.basis):
            continue
        result = f"result {outcome.summary.number}"
        if outcome.removed and not basis.has_images_of(before):
            lack = f"The images ({basis.passes} passes) are only a part of those of {result} ({before.passes} passes)."
            if not passes_named:
                raise Withheld(f"{lack} Send the whole study, or name the passes in its settings.yaml.")
            warnings["images"] = lack
        if before.blood and not basis.blood:
            lack = f"There are no blood samples, which {result} had."
            if not has_folder:
                raise Withheld(f"{lack} Hand them in again. An empty folder in the inbox asks for a result without.")
            warnings["blood"] = lack
    return list(warnings.values())
