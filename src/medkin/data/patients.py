"""Patients found in paths, and what to tell the user where patients are unknown."""

import re

import pandas as pd

from medkin.errors import UserError

EXAMPLE = r"such as '-(\d+)-' for DRUSEN-1083159-1.jpeg"
PATIENT_REMEDY = "Give patients in a --data.table, or with --data.patient_pattern."


def patients_by_pattern(pattern: str, paths: list[str]) -> list[str | None]:
    try:
        expression = re.compile(pattern)
    except re.error as error:
        raise UserError(
            f"--data.patient_pattern {pattern} is not a regular expression ({error}). Give one {EXAMPLE}."
        ) from error
    if not expression.groups:
        raise UserError(f"--data.patient_pattern {pattern} has no group. Put the patient in brackets, {EXAMPLE}.")
    return [match[1] if (match := expression.search(path)) else None for path in paths]


def patient_notes(items: pd.DataFrame, remedy: str = PATIENT_REMEDY) -> list[str]:
    unknown = items["patient"].isna()
    if unknown.any():
        which = "No item has a" if unknown.all() else f"{unknown.sum():,} of {len(items):,} items have no"
        return [f"{which} patient id, so each such file counts as its own patient, and scores may flatter. {remedy}"]
    if items["patient"].nunique() == 1 and items["source"].nunique() > 1:
        patient = items["patient"].iloc[0]
        return [f"Every file has the patient id {patient!r}, which an anonymiser may have written. {remedy}"]
    return []
