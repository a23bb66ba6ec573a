"""How a workbook spells the characters that XML can't hold: as _x001B_."""

import re

# An underscore is spelled too, where it would otherwise begin such a spelling.
_UNWRITABLE = r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]"
_TO_SPELL = re.compile(rf"{_UNWRITABLE}|_(?=x[0-9A-Fa-f]{{4}}(?:_|{_UNWRITABLE}))")
# Only what a writer must spell. In Excel's own files, openpyxl has already undone the underscore's.
_SPELLED = re.compile("_x(00[01][0-9A-F]|005F|D[89A-F][0-9A-F]{2}|FFF[EF])_")


def to_cell_text(text: str) -> str:
    return _TO_SPELL.sub(lambda match: f"_x{ord(match[0]):04X}_", text)


def from_cell_text(text: str) -> str:
    return _SPELLED.sub(lambda match: chr(int(match[1], 16)), text)
