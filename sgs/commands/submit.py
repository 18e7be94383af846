"""Write a finished run as a DGM4+ challenge zip, and print its score if it has labels."""

import argparse
import csv
import io
import json
import zipfile
from pathlib import Path

from sgs.base.errors import InputError
from sgs.base.files import write_atomically
from sgs.base.text import escape_controls, escape_csv_cell
from sgs.data.dgm4plus import ORIGIN
from sgs.evaluation.results.challenge import (
    assign_submission_ids,
    compute_challenge_score,
    predict_answer,
)
from sgs.evaluation.results.evaluation import Evaluation


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--run", type=Path, required=True, help="the directory or predictions file of a run")
    add("--out", type=Path, default=Path("submission.zip"), help="default: %(default)s")
    add("--overwrite", action="store_true", help="replace an existing file")


def run(args: argparse.Namespace) -> int:
    return run_submit(args.run, args.out, overwrite=args.overwrite)


def run_submit(run: Path, out: Path, *, overwrite: bool) -> int:
    """Write the zip and print its score. Return the exit status: 1 if a row has an error."""
    if out.exists() and not overwrite:
        raise InputError(f"{out} exists. Pass --overwrite, or choose another --out.")
    evaluation = Evaluation.load(run)
    if "caption_score" not in evaluation.columns:
        raise InputError(f"{evaluation.path} has no `caption_score`. Run `sgs test` to add it.")
    rows = list(evaluation.generate_rows())
    # configs/dgm4plus.yaml adds DGM4's pristine photos, which are not the challenge's.
    rows = [row for row in rows if row["dataset"] == "dgm4plus"] or rows
    ids = assign_submission_ids(rows)
    if unsafe := [row_id for row_id in ids if escape_csv_cell(row_id) != row_id]:
        raise InputError(f"The id {unsafe[0]!r} would be a formula in classification.csv.")
    answers = list(map(predict_answer, rows))
    writer = csv.writer(table := io.StringIO(), lineterminator="\n")
    writer.writerow(["id", "label", "confidence", "manipulation_type"])
    for row_id, (confidence, manipulation_type, _) in zip(ids, answers, strict=True):
        writer.writerow(
            [
                row_id,
                "authentic" if manipulation_type == ORIGIN else "manipulated",
                confidence,
                manipulation_type,
            ]
        )
    grounding = {row_id: answer.words for row_id, answer in zip(ids, answers, strict=True)}
    with (
        write_atomically(out) as partial,
        zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED) as file,
    ):
        file.writestr("classification.csv", table.getvalue())
        file.writestr("text_grounding.json", json.dumps(grounding))
    print(escape_controls(f"Wrote {len(rows):,} rows to {out}."))
    if renamed := [new for new, row in zip(ids, rows, strict=True) if new != str(row["id"])]:
        print(
            escape_controls(
                f"{len(renamed):,} rows share their id with another row. To keep every answer, "
                f"their ids end with the image's name, as in {renamed[0]!r}."
            )
        )
    if error_count := sum(row["error"] is not None for row in rows):
        print(f"{error_count:,} rows could not be scored, and are submitted as authentic.")
    if labelled := [(r, a) for r, a in zip(rows, answers, strict=True) if r["fake_cls"]]:
        print(f"On {len(labelled):,} labelled rows:")
        for name, value in compute_challenge_score(*zip(*labelled, strict=True)).items():
            print(f"  {name:<18}{value:.4f}")
        print(
            "These figures use the challenge's labels, in which `origin` is authentic. The metrics "
            "of `sgs test` count it as a scene mismatch."
        )
    return 1 if error_count else 0
