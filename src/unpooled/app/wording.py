"""The library's messages with cures that work in the page, where there is no flag to pass."""

import re
from pathlib import Path

# The label of each option for reading, in the step Table.
READING = {
    "sheet": "Sheet",
    "header_line": "Line of the column names",
    "separator": "Separator",
    "encoding": "Encoding",
    "decimal": "Decimal mark",
    "date_order": "Order of dates",
    "na": "Meaning of NA and None",
    "missing_values": "Codes for missing",
    "blank_as_no": "Columns where blank means no",
}
_FLAG = "|".join(name.replace("_", "-") for name in READING)
_CURES = [
    (r"(?:in |use )?an? --mapping", "in the step Match"),
    (r"(?:Pass the same --mapping|Leave --mapping out) as then", "Match the columns as then"),
    (r"Add each code to this column's levels there.*", "Say what each means in the step Match."),
    (r"In the mapping, give", "In the step Match, give"),
    (r"or list it under missing in \S*mapping\.toml", "or mark it as missing in the step Match"),
    (
        r"Add missing = \[.*?\] to this column there, or missing = \[\] if",
        "In the step Match, list it among the codes for missing, or tick the box if",
    ),
    (
        r"If the value is right, (widen the range|add it to the levels) in the study file\.",
        r"If the value is right, ask the plan's author to \1.",
    ),
    (
        r"([Cc])orrect it, or list it under missing (?:there|in the dictionary)",
        r"\1orrect it in your file, or mark it as missing in the step Match",
    ),
    (
        r"Correct it, or pass --categorical .*",
        "Correct it in your file, or if it stands for a missing cell, say so in the step Table, "
        "under “Codes for missing”.",
    ),
    (r"Pass (--decimal|--date-order|--na) (\w+) or \1", r"Pass \1=\2 or"),
    (r"Leave it out with --drop(?: \0\d+\0)?", "Take it out of your file"),
    (r", which --json lists| \(--missing drop\)", ""),
    (r"This party left it out, with --skip", "You left it out"),
    (r"or pass --skip .*? to go on without", "or leave it out in the step Check"),
    (r"began with --skip (.*?)\. Carry", r"began with \1 left out. Carry"),
    (r"began without --skip", "began with no analysis left out"),
    (r"all run the same command", "every site presses Carry on"),
    (r"run the same command(?: to carry on)?|run this again", "press Carry on"),
    (r"(?:, each)? with a new --state", " with the button Start a new run"),
    (r"passes a new --state", "presses Start a new run"),
    (r"; for a second study at the same time, pass another --state", ""),
    (r"with another --state", "from another folder"),
    (r"With --no-wait,", "As its files are carried,"),
    (r"pass --no-wait", "choose to carry the files"),
    (r"pass that authority's certificate with --ca", "choose that authority's certificate below"),
    (r"Pass --score with the file|Pass that one as --score", "Choose the file"),
    (r"--score needs", "Scoring needs"),
    (r"^--(?:via|ca) ", ""),
    (r"(?:as )?--via(?= https)", "the address"),
    (r"(?:in |as )--via", "below"),
    (r"--via", "the address"),
    (r"Run: pip install", "Ask your IT staff to run: pip install"),
    (r"(?<=\. )Check the file's name\.", "Choose the right file."),
]
_SETTINGS = " The settings are in the step Table, under “How the file is read”."
_PLAN = " What begins with -- is part of the plan. Ask its author, but do not pass on any cell."
_QUOTED = re.compile(r'"[^"\n]*"')


def reworded(message: str, root: Path) -> str:
    """Drop the app's own folders from a message, and put the page's controls for its flags."""
    within = r"[\\/](?:uploaded[\\/]copy-\w+[\\/]|run-\d+[\\/]|)"
    message = re.sub(re.escape(str(root)) + within, "", message)
    cells: list[str] = []

    def set_aside(found: re.Match[str]) -> str:
        cells.append(found[0])
        return f"\0{len(cells) - 1}\0"

    text = _QUOTED.sub(set_aside, message.replace("\0", ""))  # a cell is shown as it is
    for pattern, cure in _CURES:
        text = re.sub(pattern, cure, text)
    text, settings = re.subn(rf"(?:\b([Pp]ass) )?--({_FLAG})(?![\w-])(=| with)?", _setting, text)
    text += _SETTINGS * bool(settings) + _PLAN * bool(re.search(r"(?<!\S)--[a-z]", text))
    return re.sub(r"\0(\d+)\0", lambda found: cells[int(found[1])], text)


def _setting(found: re.Match[str]) -> str:
    verb = {"Pass": "Set ", "pass": "set ", None: ""}[found[1]]
    link = {"=": " to ", " with": " to", None: ""}[found[3]]
    return f"{verb}“{READING[found[2].replace('-', '_')]}”{link}"
