"""The BIDS schema's own rules for a PET sidecar."""

import json
import re
from functools import cache

import nibabel
from bidsschematools.schema import load_schema

_ALWAYS = {'datatype == "pet"', 'suffix == "pet"', 'modality == "pet"'}
_TYPES = {"string": str, "number": int | float, "integer": int, "boolean": bool, "array": list, "object": dict}


@cache
def _schema():
    return load_schema()


def _applies(selector, sidecar):
    if match := re.fullmatch(r'!intersects\(sidecar\.(\w+), \["none"\]\)', selector):
        value = sidecar.get(match[1])
        return "none" not in (value if isinstance(value, list) else [value])
    if match := re.fullmatch(r"sidecar\.(\w+) == '(.*)'", selector):
        return sidecar.get(match[1]) == match[2]
    assert selector in _ALWAYS or "blood" in selector or "entities" in selector or "Avail" in selector, selector
    return selector in _ALWAYS


def _fits(value, rule):
    if "anyOf" in rule:
        return any(_fits(value, option) for option in rule["anyOf"])
    return (
        isinstance(value, _TYPES[rule["type"]])
        and value in rule.get("enum", [value])
        and ("format" not in rule or re.fullmatch(_schema().objects.formats[rule["format"]].pattern, value))
        and ("items" not in rule or all(_fits(one, rule["items"]) for one in value))
    )


def sidecar_errors(path):
    """The fields that are missing or have the wrong type, and the lists that do not match the image's frames."""
    sidecar, errors = json.loads(path.read_text()), []
    for rule in _schema().rules.sidecars.pet.values():
        if all(_applies(selector, sidecar) for selector in rule.selectors):
            for key, level in rule.fields.items():
                field = _schema().objects.metadata[key]
                required = (level if isinstance(level, str) else level.level) == "required"
                if not _fits(sidecar[field.name], field) if field.name in sidecar else required:
                    errors.append(field.name)
    frames = nibabel.load(path.with_suffix(".nii.gz")).header["dim"][4]
    return errors + [name for name in ("FrameTimesStart", "FrameDuration") if len(sidecar.get(name, ())) != frames]
